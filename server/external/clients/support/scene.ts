// One test's servers and devices, which end with it. Their logs stay, in a folder named after the test.

import assert from "node:assert/strict";
import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { type Account, Daemon, PASSWORD, type Registration } from "./daemon.ts";
import { Device } from "./device.ts";
import { LOOPBACK, listen, Tap } from "./network.ts";
import type { Sdk } from "./puppet.ts";
import { settings } from "./settings.ts";
import { Synapse } from "./synapse.ts";
import { eventually, PATIENCE_MS } from "./wait.ts";

export class Scene {
  readonly folder: string;
  readonly #servers: Daemon[] = [];
  readonly #taps: Tap[] = [];
  readonly #endings: (() => unknown)[] = [];

  constructor(name: string) {
    this.folder = join(settings.artifacts, name.toLowerCase().replaceAll(/\W+/g, "-"));
    rmSync(this.folder, { recursive: true, force: true });
    mkdirSync(this.folder, { recursive: true });
  }

  atEnd(ending: () => unknown): void {
    this.#endings.unshift(ending);
  }

  async server(registration: Registration = "open"): Promise<Daemon> {
    const server = await this.#prepare(registration);
    await server.start();
    return server;
  }

  /** A Synapse that stands where a daemon will. */
  async synapse(registration: Registration = "open"): Promise<Synapse> {
    const log = join(this.folder, `synapse-${this.#servers.length + 1}.log`);
    const synapse = new Synapse(await this.#prepare(registration), log, registration);
    this.atEnd(() => synapse.stop());
    await synapse.start();
    return synapse;
  }

  async #prepare(registration: Registration): Promise<Daemon> {
    const server = await Daemon.prepare(join(this.folder, `weft-${this.#servers.length + 1}.log`), registration);
    this.#servers.push(server);
    this.atEnd(() => server.kill().then(() => server.relay.server.close()));
    return server;
  }

  /** One client's way to `server`. */
  async tap(name: string, server: Daemon): Promise<{ tap: Tap; url: string }> {
    const tap = new Tap(server.port, join(this.folder, `${name}.http`));
    this.#taps.push(tap);
    this.atEnd(() => tap.close());
    return { tap, url: `http://${LOOPBACK}:${await listen(tap.server)}` };
  }

  /** Logs `account` in on a new device, and waits until others can encrypt for it. */
  async device(sdk: Sdk, account: Account): Promise<Device> {
    const name = `${account.id.slice(1).split(":")[0]}-${this.#taps.length + 1}`;
    const { tap, url } = await this.tap(name, account.server);
    const session = await sdk.logIn({
      url,
      user: account.id,
      password: PASSWORD,
      log: join(this.folder, `${name}.log`),
    });
    this.atEnd(session.stop);
    const device = new Device(`${name} (${sdk.name})`, account, session, tap);
    await eventually(`${name} has uploaded its keys`, () => device.count("/keys/upload"), Boolean);
    return device;
  }

  /** No server can reach another until `during` has run. */
  async partitioned<T>(during: () => Promise<T>): Promise<T> {
    for (const server of this.#servers) server.relay.cut();
    const outcome = await during();
    for (const server of this.#servers) server.relay.mend();
    return outcome;
  }

  /** Kills every server at once, and starts them again. */
  async crash(): Promise<void> {
    await Promise.all(this.#servers.map((server) => server.kill()));
    await Promise.all(this.#servers.map((server) => server.start()));
  }

  /** A client may carry on past these, but they are still faults. */
  check(): void {
    for (const server of this.#servers) assert.doesNotMatch(server.log(), /panicked| ERROR /);
    const refused = this.#taps
      .flatMap((tap) => tap.exchanges)
      .filter(({ status }) => [400, 405, 429, 500].includes(status));
    assert.deepEqual(refused, []);
  }

  async end(): Promise<void> {
    for (const ending of this.#endings) await ending();
  }
}

export function scenario(name: string, play: (scene: Scene) => Promise<void>): void {
  test(name, { timeout: 6 * PATIENCE_MS }, async (context) => {
    const scene = new Scene(name);
    context.after(() => scene.end());
    try {
      await play(scene);
      scene.check();
    } catch (error) {
      context.diagnostic(`${error}\nlogs are in ${scene.folder}`);
      throw error;
    }
  });
}
