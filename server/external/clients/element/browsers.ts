// Chromium contexts on Element, and named steps that leave a screenshot of each.

import { execFileSync } from "node:child_process";
import { appendFileSync } from "node:fs";
import { join } from "node:path";

import { type Browser, chromium, type Page } from "playwright-core";

import type { Daemon } from "../support/daemon.ts";
import { type Exchange, LOOPBACK, listen, type Tap } from "../support/network.ts";
import type { Scene } from "../support/scene.ts";
import { settings } from "../support/settings.ts";
import { PATIENCE_MS } from "../support/wait.ts";
import { Screen } from "./screen.ts";
import { buildSite } from "./site.ts";
import { webServer } from "./web-server.ts";

export async function launchChromium(scene: Scene): Promise<Browser> {
  const executablePath = execFileSync("which", [settings.chromium], { encoding: "utf8" }).trim();
  // No name resolves, so that neither the browser nor the client calls home.
  const args = ["--disable-gpu", "--disable-quic", `--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE ${LOOPBACK}`];
  const browser = await chromium.launch({ executablePath, args });
  scene.atEnd(() => browser.close());
  return browser;
}

export class Browsers {
  readonly #scene: Scene;
  readonly #browser: Browser;
  readonly #site: string;
  readonly #pages = new Map<string, Page>();
  readonly #taps: Tap[] = [];
  #steps = 0;

  private constructor(scene: Scene, browser: Browser, site: string) {
    [this.#scene, this.#browser, this.#site] = [scene, browser, site];
  }

  static async launch(scene: Scene): Promise<Browsers> {
    const browser = await launchChromium(scene);
    const site = join(scene.folder, "site");
    await buildSite(site);
    return new Browsers(scene, browser, site);
  }

  /** Opens the client in a context of its own. */
  async open(name: string, server: Daemon): Promise<Screen> {
    const { tap, url } = await this.#scene.tap(name, server);
    this.#taps.push(tap);
    const site = webServer(this.#site, url);
    this.#scene.atEnd(() => site.close());
    const page = await this.#browser.newPage({
      viewport: { width: 1280, height: 800 },
      reducedMotion: "reduce",
      locale: "en-GB",
    });
    this.#pages.set(name, page);
    page.setDefaultTimeout(PATIENCE_MS);
    const log = (line: string): void => appendFileSync(join(this.#scene.folder, `${name}.log`), `${line}\n`);
    page.on("console", (message) => log(message.text())).on("pageerror", (error) => log(error.stack ?? error.message));
    return new Screen(page, `http://${LOOPBACK}:${await listen(site)}/`);
  }

  async close(name: string): Promise<void> {
    await this.#pages.get(name)?.close();
    this.#pages.delete(name);
  }

  /** Every request that a browser has had an answer to. */
  exchanges(): Exchange[] {
    return this.#taps.flatMap((tap) => tap.exchanges);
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
