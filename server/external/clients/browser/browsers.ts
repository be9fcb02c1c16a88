// Chromium contexts on a web client, and named steps that leave a screenshot of each.

import { execFileSync } from "node:child_process";
import { appendFileSync } from "node:fs";
import { join } from "node:path";

import { type Browser, chromium, type Page } from "playwright-core";

import type { Daemon } from "../support/daemon.ts";
import { LOOPBACK, listen } from "../support/network.ts";
import type { Scene } from "../support/scene.ts";
import { settings } from "../support/settings.ts";
import { PATIENCE_MS } from "../support/wait.ts";
import { element } from "./element.ts";
import { hydrogen } from "./hydrogen.ts";
import { type Screen, webServer } from "./web-client.ts";

export const webClient = settings.elementWeb ? element(settings.elementWeb) : hydrogen;

export class Browsers {
  readonly #scene: Scene;
  readonly #browser: Browser;
  readonly #site: string;
  readonly #pages = new Map<string, Page>();
  #steps = 0;

  private constructor(scene: Scene, browser: Browser, site: string) {
    [this.#scene, this.#browser, this.#site] = [scene, browser, site];
  }

  static async launch(scene: Scene): Promise<Browsers> {
    const executablePath = execFileSync("which", [settings.chromium], { encoding: "utf8" }).trim();
    // No name resolves, so that neither the browser nor the client calls home.
    const args = ["--disable-gpu", "--disable-quic", `--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE ${LOOPBACK}`];
    const browser = await chromium.launch({ executablePath, args });
    scene.atEnd(() => browser.close());
    return new Browsers(scene, browser, await webClient.site(join(scene.folder, "site")));
  }

  /** Opens the client in a context of its own. */
  async open(name: string, server: Daemon): Promise<Screen & { page: Page }> {
    const site = webServer(this.#site, webClient.config((await this.#scene.tap(name, server)).url));
    this.#scene.atEnd(() => site.close());
    const page = await this.#browser.newPage({ viewport: { width: 1000, height: 700 }, locale: "en-GB" });
    this.#pages.set(name, page);
    page.setDefaultTimeout(PATIENCE_MS);
    const log = (line: string): void => appendFileSync(join(this.#scene.folder, `${name}.log`), `${line}\n`);
    page.on("console", (message) => log(message.text())).on("pageerror", (error) => log(error.stack ?? error.message));
    await page.goto(`http://${LOOPBACK}:${await listen(site)}/`);
    return { ...webClient.screen(page), page };
  }

  /** Whether it passes or fails, a step leaves `NUMBER-STEP-BROWSER.png` for each browser. */
  async step(name: string, act: () => Promise<unknown>): Promise<void> {
    const prefix = join(this.#scene.folder, `${++this.#steps}-${name.replaceAll(" ", "-")}`);
    try {
      await act();
    } catch (cause) {
      throw new Error(`the step "${name}" failed: see ${prefix}-*.png`, { cause });
    } finally {
      await Promise.allSettled(
        [...this.#pages].map(([user, page]) => page.screenshot({ path: `${prefix}-${user}.png` })),
      );
    }
  }
}
