// Element Web, from an unpacked release.

import type { Page } from "playwright-core";

import type { Screen, WebClient } from "./web-client.ts";

function screen(page: Page): Screen {
  const dialog = page.locator(".mx_Dialog");
  const composer = page.locator(".mx_RoomView_body .mx_MessageComposer [contenteditable]");
  const roomList = page.locator(".mx_LeftPanel");

  async function send(body: string): Promise<void> {
    await composer.fill(body);
    await page.getByRole("button", { name: "Send message" }).click();
  }

  return {
    timeline: page.locator(".mx_RoomView_body .mx_ScrollPanel"),
    roomList,
    send,
    async logIn(user, password) {
      await page.goto(new URL("#/login", page.url()).href);
      await page.getByRole("textbox", { name: "Username" }).fill(user);
      await page.getByPlaceholder("Password").fill(password);
      await page.getByRole("button", { name: "Sign in" }).click();
      await page.locator(".mx_HomePage").waitFor();
    },
    async createRoom(name, encrypted) {
      await page.getByRole("button", { name: "Create a Group Chat" }).click();
      await dialog.getByRole("textbox", { name: "Name" }).fill(name);
      await dialog.getByRole("switch", { name: "Enable end-to-end encryption" }).setChecked(encrypted);
      await dialog.getByRole("button", { name: "Create room" }).click();
      await composer.waitFor();
    },
    invite: (user) => send(`/invite ${user}`),
    async accept(name) {
      await roomList.getByText(name).click();
      await page.getByRole("button", { name: "Accept" }).click();
      await composer.waitFor();
    },
    async sendImage(image) {
      await page.locator(".mx_RoomView_body input[type=file]").setInputFiles(image);
      await dialog.getByRole("button", { name: "Upload" }).click();
    },
    leave: () => send("/part"),
  };
}

export function element(release: string): WebClient {
  return {
    name: "Element Web",
    site: async () => release,
    config: (homeserver) => ({
      default_server_config: { "m.homeserver": { base_url: homeserver } },
      disable_guests: true,
    }),
    screen,
  };
}
