// Chromium as a phone's browser with JavaScript off. Each page that it is asked about leaves a light and a dark screenshot.

import assert from "node:assert/strict";
import http from "node:http";
import { join } from "node:path";

import type { Page } from "playwright-core";

import { launchChromium } from "../element/browsers.ts";
import { type Daemon, PASSWORD } from "../support/daemon.ts";
import { LOOPBACK, listen } from "../support/network.ts";
import type { Scene } from "../support/scene.ts";
import { PATIENCE_MS } from "../support/wait.ts";

export class Phone {
  readonly page: Page;
  /** Where an app on this machine is answered. */
  readonly back: string;
  readonly #home: Daemon;
  readonly #folder: string;
  readonly #complaints: string[] = [];
  #shots = 0;

  private constructor(page: Page, back: string, home: Daemon, folder: string) {
    [this.page, this.back, this.#home, this.#folder] = [page, back, home, folder];
    page.on(
      "console",
      (message) => message.text().includes("Content Security") && this.#complaints.push(message.text()),
    );
  }

  static async open(scene: Scene, home: Daemon): Promise<Phone> {
    const options = { viewport: { width: 360, height: 640 }, javaScriptEnabled: false, ignoreHTTPSErrors: true };
    const page = await (await launchChromium(scene)).newPage(options);
    page.setDefaultTimeout(PATIENCE_MS);
    const app = http.createServer((_, response) => response.end("back in the app"));
    scene.atEnd(() => app.close().closeAllConnections());
    return new Phone(page, `http://${LOOPBACK}:${await listen(app)}/back`, home, scene.folder);
  }

  async go(page: string): Promise<void> {
    await this.page.goto(new URL(page, `${this.#home.url}/_matrix/client/weft/`).href);
  }

  /** Waits for one of the server's pages, which must fit the screen and name the server. */
  async sees(heading: string, ...texts: string[]): Promise<void> {
    await this.page.getByRole("heading", { level: 1, name: heading }).waitFor();
    for (const text of texts) await this.page.getByText(text).first().waitFor();
    assert.equal(await this.page.getByRole("banner").innerText(), this.#home.name);
    assert(await this.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), `${heading} is too wide`);
    assert.deepEqual(this.#complaints, []);
    const name = `${++this.#shots}-${heading.toLowerCase().replaceAll(/\W+/g, "-")}`;
    for (const colorScheme of ["dark", "light"] as const) {
      await this.page.emulateMedia({ colorScheme });
      await this.page.screenshot({ path: join(this.#folder, `${name}-${colorScheme}.png`), fullPage: true });
    }
  }

  /** Fills fields by their labels, and sends the form with the Enter key. */
  async type(fields: Record<string, string>): Promise<void> {
    for (const [label, value] of Object.entries(fields)) await this.page.getByLabel(label).first().fill(value);
    await this.page.keyboard.press("Enter");
  }

  /** Reaches a link, a button or a box with the Tab key, and works it with `key`. */
  async press(name: string, key = "Enter"): Promise<void> {
    const controls = (["link", "button", "checkbox"] as const).map((role) => this.page.getByRole(role, { name }));
    const control = controls.reduce((one, other) => one.or(other));
    await control.waitFor();
    for (let tabs = 0; !(await control.and(this.page.locator(":focus")).count()); tabs++) {
      assert(tabs < 40, `the keyboard does not reach ${name}`);
      await this.page.keyboard.press("Tab");
    }
    await this.page.keyboard.press(key);
  }

  async signIn(name: string, password = PASSWORD): Promise<void> {
    await this.sees("Sign in");
    await this.type({ "User name": name, Password: password });
  }

  /** Gets through oidc-provider's own pages. */
  async atProvider(name: string): Promise<void> {
    await this.page.getByPlaceholder("Enter any login").fill(name);
    await this.page.getByPlaceholder("and password").fill("any");
    await this.page.getByRole("button", { name: "Sign-in" }).click();
    await this.page.getByRole("button", { name: "Continue" }).click();
  }

  /** Allows an app, and gives the address at which it is answered. */
  async allow(): Promise<URL> {
    await this.press("Allow");
    await this.page.waitForURL((url) => url.href.startsWith(this.back));
    return new URL(this.page.url());
  }
}
