// A `weft` process in a folder of its own, with a plain listener for clients and a TLS one behind a relay.

import assert from "node:assert/strict";
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { createHmac, randomInt } from "node:crypto";
import { once } from "node:events";
import {
  appendFileSync,
  closeSync,
  existsSync,
  mkdtempSync,
  openSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { LOOPBACK, listen, Relay } from "./network.ts";
import { settings } from "./settings.ts";
import { eventually } from "./wait.ts";

export const PASSWORD = "correct horse battery";
export const SHARED_SECRET = "clients";

/** Who may register: anyone, or those with a token. */
export type Registration = "open" | "by token";

const scratch = mkdtempSync(join(tmpdir(), "weft-clients-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

/** The files of the certificate that daemons trust. */
export const TLS = {
  authority: join(scratch, "ca.pem"),
  cert: join(scratch, "cert.pem"),
  key: join(scratch, "key.pem"),
};

// A throwaway authority, and a certificate from it for loopback.
for (const options of [
  "-subj /CN=authority -keyout ca.key -out ca.pem",
  `-subj /CN=weft -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:${LOOPBACK} -addext basicConstraints=CA:FALSE`,
]) {
  const command = `req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 ${options}`;
  execFileSync("openssl", command.split(" "), { cwd: scratch, stdio: "pipe" });
}

/** A free port below the ephemeral range, so that no outgoing connection takes it while its daemon is down. */
export async function freePort(): Promise<number> {
  const port = randomInt(10_000, 32_000);
  const probe = net.createServer().listen(port, LOOPBACK);
  const free = await once(probe, "listening").catch(() => false);
  await once(probe.close(), "close");
  return free ? port : freePort();
}

type Entered = { user_id: string; access_token: string };

export class Daemon {
  readonly name: string;
  readonly port: number;
  readonly relay: Relay;
  readonly config: string;
  readonly #log: string;
  #child: ChildProcess | undefined;

  private constructor(name: string, port: number, relay: Relay, config: string, log: string) {
    [this.name, this.port, this.relay, this.config, this.#log] = [name, port, relay, config, log];
  }

  /** Writes the daemon's files without starting it. */
  static async prepare(log: string, registration: Registration): Promise<Daemon> {
    const [plain, secure] = [await freePort(), await freePort()];
    const relay = new Relay(secure);
    const name = `${LOOPBACK}:${await listen(relay.server)}`;
    const config = join(mkdtempSync(join(scratch, "server-")), "weft.toml");
    writeFileSync(
      config,
      `server_name = "${name}"
      data_dir = "data"
      listeners = [
          { address = "${LOOPBACK}:${plain}" },
          { address = "${LOOPBACK}:${secure}", tls = { cert = "../cert.pem", key = "../key.pem" } },
      ]
      registration = { open = ${registration === "open"}, shared_secret = "${SHARED_SECRET}" }
      passwords = { memory_kib = 8, iterations = 1 }
      federation = { ca_file = "../ca.pem", allow_networks = ["127.0.0.0/8"], notaries = [] }
      proxy = { https = "", http = "" }`,
    );
    return new Daemon(name, plain, relay, config, log);
  }

  /** Adds top-level keys to the config, and starts the daemon again with them. */
  async configure(toml: string): Promise<void> {
    appendFileSync(this.config, `\n${toml}\n`);
    await this.kill();
    await this.start();
  }

  get url(): string {
    return `http://${LOOPBACK}:${this.port}`;
  }

  /** The log of every start so far. */
  log(): string {
    return existsSync(this.#log) ? readFileSync(this.#log, "utf8") : "";
  }

  async start(): Promise<void> {
    const log = openSync(this.#log, "a");
    const before = this.log().length;
    const child = spawn(settings.weft, ["serve", "--config", this.config], { stdio: ["ignore", log, log] });
    closeSync(log);
    await once(child, "spawn");
    this.#child = child;
    const said = (): string => this.log().slice(before);
    await eventually("the daemon listens", said, (text) => text.includes("is listening") || child.exitCode !== null);
    assert.equal(child.exitCode, null, said());
  }

  /** SIGKILL. */
  async kill(): Promise<void> {
    if (this.#child?.kill("SIGKILL")) await once(this.#child, "exit");
  }

  register(username: string): Promise<Account> {
    return this.#enter("/register", { username, auth: { type: "m.login.dummy" } });
  }

  logIn(user: string): Promise<Account> {
    return this.#enter("/login", { type: "m.login.password", identifier: { type: "m.id.user", user } });
  }

  /** Makes the admin `root`. */
  async adminToken(): Promise<string> {
    const [anyone, path] = [new Account(this, "", ""), "/_synapse/admin/v1/register"];
    const { nonce } = await anyone.request<{ nonce: string }>("GET", path);
    const mac = createHmac("sha1", SHARED_SECRET).update([nonce, "root", PASSWORD, "admin"].join("\0")).digest("hex");
    const body = { nonce, username: "root", password: PASSWORD, admin: true, mac };
    return (await anyone.request<Entered>("POST", path, body)).access_token;
  }

  /** Makes an admin, who makes a registration token. */
  async registrationToken(): Promise<string> {
    const admin = new Account(this, "", await this.adminToken());
    return (await admin.request<{ token: string }>("POST", "/_synapse/admin/v1/registration_tokens/new", {})).token;
  }

  async #enter(path: string, body: object): Promise<Account> {
    const session = await new Account(this, "", "").call<Entered>("POST", path, { ...body, password: PASSWORD });
    return new Account(this, session.user_id, session.access_token);
  }
}

/** A user, with a session that has no keys: for setting a scene, and for seeing what the server holds. */
export class Account {
  readonly server: Daemon;
  readonly id: string;
  readonly #token: string;

  constructor(server: Daemon, id: string, token: string) {
    [this.server, this.id, this.#token] = [server, id, token];
  }

  call<T>(method: string, path: string, body?: object): Promise<T> {
    return this.request(method, `/_matrix/client/v3${path}`, body);
  }

  async request<T>(method: string, path: string, body?: object): Promise<T> {
    const headers = this.#token ? { authorization: `Bearer ${this.#token}` } : undefined;
    const response = await fetch(`${this.server.url}${path}`, {
      method,
      headers,
      body: JSON.stringify(body),
    });
    const text = await response.text();
    assert(response.ok, `${method} ${path}: ${response.status} ${text}`);
    return JSON.parse(text);
  }

  /** Says "`prefix` 1 of `count`" and so on in the clear, awaiting `said` after each, and gives what it said. */
  async chatter(
    room: string,
    prefix: string,
    count: number,
    said?: (body: string) => Promise<void>,
  ): Promise<string[]> {
    const bodies = Array.from({ length: count }, (_, index) => `${prefix} ${index + 1} of ${count}`);
    for (const body of bodies) {
      await this.call("PUT", `/rooms/${room}/send/m.room.message/${crypto.randomUUID()}`, { msgtype: "m.text", body });
      await said?.(body);
    }
    return bodies;
  }
}
