// A Synapse on the name and ports of a daemon that has not started yet, and the move from the one to the other.

import assert from "node:assert/strict";
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, closeSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";

import { type Daemon, type Registration, SHARED_SECRET } from "./daemon.ts";
import { LOOPBACK } from "./network.ts";
import { settings } from "./settings.ts";
import { eventually } from "./wait.ts";

const UNLIMITED = { per_second: 10_000, burst_count: 10_000 };

/** Every IPv4 address but loopback's. Synapse does not consult its allow-list for IP literals. */
const OUTSIDE = [
  "0.0.0.0/2",
  "64.0.0.0/3",
  "96.0.0.0/4",
  "112.0.0.0/5",
  "120.0.0.0/6",
  "124.0.0.0/7",
  "126.0.0.0/8",
  "128.0.0.0/1",
];

function configuration(daemon: Daemon, registration: Registration): object {
  const listener = { type: "http", bind_addresses: [LOOPBACK], resources: [{ names: ["client", "federation"] }] };
  return {
    server_name: daemon.name,
    signing_key: `ed25519 old ${randomBytes(32).toString("base64").replace("=", "")}`,
    macaroon_secret_key: "clients",
    listeners: [
      { ...listener, port: daemon.port },
      { ...listener, port: daemon.relay.target, tls: true },
    ],
    tls_certificate_path: "../cert.pem",
    tls_private_key_path: "../key.pem",
    federation_custom_ca_list: ["../ca.pem"],
    database: { name: "sqlite3", args: { database: "homeserver.db" } },
    media_store_path: "media_store",
    report_stats: false,
    trusted_key_servers: [],
    ip_range_blacklist: OUTSIDE,
    enable_registration: true,
    enable_registration_without_verification: true,
    registration_requires_token: registration === "by token",
    registration_shared_secret: SHARED_SECRET,
    bcrypt_rounds: 4,
    rc_message: UNLIMITED,
    rc_registration: UNLIMITED,
    rc_room_creation: UNLIMITED,
    rc_key_requests: UNLIMITED,
    rc_login: { address: UNLIMITED, account: UNLIMITED },
    rc_invites: { per_room: UNLIMITED, per_user: UNLIMITED, per_issuer: UNLIMITED },
    rc_federation: { sleep_limit: 10_000, reject_limit: 10_000, concurrent: 100 },
  };
}

export class Synapse {
  /** Accounts are made through it, whichever of the two runs. */
  readonly daemon: Daemon;
  readonly #yaml: string;
  readonly #log: string;
  #child: ChildProcess | undefined;

  constructor(daemon: Daemon, log: string, registration: Registration) {
    [this.daemon, this.#yaml, this.#log] = [daemon, join(dirname(daemon.config), "homeserver.yaml"), log];
    writeFileSync(this.#yaml, JSON.stringify(configuration(daemon, registration)));
  }

  async start(): Promise<void> {
    const log = openSync(this.#log, "a");
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/_proxy$/i.test(name)));
    const command = ["-m", "synapse.app.homeserver", "--config-path", this.#yaml];
    const child = spawn(settings.synapse, command, { cwd: dirname(this.#yaml), env, stdio: ["ignore", log, log] });
    closeSync(log);
    await once(child, "spawn");
    this.#child = child;
    const answers = (): Promise<boolean> => fetch(`${this.daemon.url}/health`).then(Boolean, () => false);
    await eventually("Synapse listens", answers, (up) => up || child.exitCode !== null);
    assert.equal(child.exitCode, null, readFileSync(this.#log, "utf8"));
  }

  async stop(): Promise<void> {
    if (this.#child?.kill("SIGTERM")) await once(this.#child, "exit");
  }

  /** Stops Synapse, imports it with no loss, and starts the daemon in its place. */
  async move(): Promise<void> {
    await this.stop();
    const command = ["import", "synapse", this.#yaml, "--config", this.daemon.config];
    const { stdout } = await promisify(execFile)(settings.weft, command);
    appendFileSync(this.#log, stdout);
    await this.daemon.start();
  }
}
