// Hydrogen, put together from its npm package.

import { cp, writeFile } from "node:fs/promises";
import { join } from "node:path";

import { build } from "esbuild";
import type { Page } from "playwright-core";

import type { Screen, WebClient } from "./web-client.ts";

const INDEX = `<!doctype html>
<meta charset="utf-8">
<link rel="stylesheet" href="theme-element-light.css">
<body class="hydrogen"><script type="module" src="app.js"></script></body>`;

async function site(folder: string): Promise<string> {
  const packages = join(import.meta.dirname, "../node_modules");
  await cp(join(packages, "hydrogen-view-sdk/asset-build/assets"), folder, { recursive: true });
  await cp(join(packages, "hydrogen-view-sdk/lib-build/sw.js"), join(folder, "sw.js"));
  await cp(join(packages, "@matrix-org/olm"), folder, { recursive: true });
  await writeFile(join(folder, "index.html"), INDEX);
  await build({
    entryPoints: [join(import.meta.dirname, "hydrogen-page.ts")],
    outfile: join(folder, "app.js"),
    bundle: true,
    format: "esm",
    // Olm asks for these only under Node.js.
    external: ["crypto", "fs", "path"],
    logLevel: "error",
  });
  return folder;
}

function screen(page: Page): Screen {
  const press = (name: string): Promise<void> => page.getByRole("button", { name, exact: true }).last().click();
  const composer = page.locator(".MessageComposer textarea");
  const roomList = page.locator(".RoomList");

  async function send(body: string): Promise<void> {
    await composer.fill(body);
    await composer.press("Enter");
  }

  return {
    timeline: page.locator(".Timeline_scroller"),
    roomList,
    send,
    async logIn(user, password) {
      await page.getByLabel("Username").fill(user);
      await page.getByLabel("Password").fill(password);
      await press("Log In");
      await page.locator(".SessionView").waitFor();
    },
    async createRoom(name, encrypted) {
      await press("Create room");
      await press("Create Room");
      await page.getByLabel("Room name").fill(name);
      await page.getByLabel("Enable end-to-end encryption").setChecked(encrypted);
      await press("Create room");
      // This version fails to open the room that it has made. Until that is synced, the list has a stand-in for it.
      await roomList.locator('a:not([href*="/open-room/local-"])').getByText(name).click();
      await composer.waitFor();
    },
    async invite(user) {
      await page.goto(`${page.url()}/invite`);
      await page.getByPlaceholder("Enter user-id of user").fill(user);
      await press("Invite");
    },
    async accept(name) {
      await roomList.getByText(name).click();
      await press("Accept");
      await composer.waitFor();
    },
    async sendImage(image) {
      await press("Send file");
      const [chooser] = await Promise.all([page.waitForEvent("filechooser"), press("Send picture")]);
      await chooser.setFiles(image);
    },
    async leave() {
      page.once("dialog", (question) => question.accept());
      await press("Room options");
      await press("Leave room");
    },
  };
}

export const hydrogen: WebClient = {
  name: "Hydrogen",
  site,
  config: (homeserver) => ({ defaultHomeServer: homeserver }),
  screen,
};
