// A real OpenID Connect provider, LDAP directory and mail server, each on loopback, and with its part of a daemon's config.

import { execFileSync, spawn } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import https from "node:https";
import net from "node:net";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";

import Provider from "oidc-provider";
import PostalMime, { type Email } from "postal-mime";
import { SMTPServer } from "smtp-server";

import { type Daemon, freePort, TLS } from "../support/daemon.ts";
import { LOOPBACK, listen } from "../support/network.ts";
import type { Scene } from "../support/scene.ts";
import { eventually, found } from "../support/wait.ts";

const certificate = { cert: readFileSync(TLS.cert), key: readFileSync(TLS.key) };

/** oidc-provider, whose own pages take any name and password. All but the subject comes from its userinfo. */
export async function provider(scene: Scene, home: Daemon, id: string): Promise<string> {
  const server = https.createServer(certificate);
  const issuer = `https://${LOOPBACK}:${await listen(server)}`;
  const redirect_uris = [`${home.url}/_matrix/client/weft/sso/${id}`];
  const oidc = new Provider(issuer, {
    clients: [{ client_id: "weft", client_secret: "s3cret +/", redirect_uris }],
    jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
    cookies: { keys: [id] },
    pkce: { required: () => true },
    claims: { profile: ["name", "preferred_username", "groups"], email: ["email", "email_verified"] },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({
        sub,
        preferred_username: sub,
        name: `${sub} <b>`,
        groups: ["chat"],
        email: `${sub}@${id}.test`,
        email_verified: true,
      }),
    }),
  });
  server.on("request", oidc.callback());
  scene.atEnd(() => server.close().closeAllConnections());
  return `oidc.${id} = { name = "${id.toUpperCase()}", issuer = "${issuer}", client_id = "weft", client_secret = "s3cret +/", require.groups = "chat" }`;
}

export class MailServer {
  readonly #mails: Email[] = [];
  settings = "";

  /** It takes mail only over TLS, and after a login. */
  static async start(scene: Scene, tls: "starttls" | "implicit"): Promise<MailServer> {
    const mail = new MailServer();
    const server = new SMTPServer({
      ...certificate,
      secure: tls === "implicit",
      disableReverseLookup: true,
      onAuth: ({ username, password }, _, done) =>
        password === "stamp" ? done(null, { user: username }) : done(new Error("no")),
      onData: async (stream, _, done) => {
        mail.#mails.push(await PostalMime.parse(await buffer(stream)));
        done();
      },
    });
    // A daemon that is killed leaves a broken connection.
    server.on("error", () => {});
    scene.atEnd(() => server.server.close());
    mail.settings = `email = { from = "Wéft <weft@mail.test>", host = "${LOOPBACK}", port = ${await listen(server.server)}, tls = "${tls}", user = "weft", password = "stamp", digest_seconds = 1 }`;
    return mail;
  }

  /** Takes the next mail. */
  async next(): Promise<Email & { link: string }> {
    const mail = await found("a mail has come", () => this.#mails.shift());
    return { ...mail, link: mail.text?.match(/^http.*$/m)?.[0] ?? "" };
  }
}

const BASE = "dc=corp,dc=test";

function person(uid: string, name: string, kind: string): string {
  return `dn: uid=${uid},${BASE}\nobjectClass: inetOrgPerson\nuid: ${uid}\ncn: ${name}\nsn: ${name}\nmail: ${uid}@corp.test\nemployeeType: ${kind}\nuserPassword: ${uid}'s\n`;
}

/** OpenLDAP's slapd, which answers only over TLS. Each person's password is their name and "'s". */
export class Directory {
  readonly #folder: string;
  readonly #ports: number[];
  #stop = async (): Promise<unknown> => null;

  private constructor(folder: string, ports: number[]) {
    [this.#folder, this.#ports] = [folder, ports];
  }

  static async start(scene: Scene): Promise<Directory> {
    const folder = join(scene.folder, "ldap");
    mkdirSync(folder);
    const schemas = ["core", "cosine", "inetorgperson"].map((name) => `include /etc/ldap/schema/${name}.schema`);
    const config = [
      ...schemas,
      "modulepath /usr/lib/ldap\nmoduleload back_mdb",
      `TLSCertificateFile ${TLS.cert}\nTLSCertificateKeyFile ${TLS.key}\nsecurity tls=1\nallow bind_anon_dn`,
      `database mdb\nsuffix "${BASE}"\nrootdn "cn=weft,${BASE}"\nrootpw reader\ndirectory ${folder}\naccess to * by anonymous auth`,
    ];
    writeFileSync(join(folder, "slapd.conf"), config.join("\n"));
    const people = [
      person("Dora", "Dora D.", "staff"),
      person("erin", "Erin", "staff"),
      person("gone", "Gone", "former"),
    ];
    const input = [`dn: ${BASE}\nobjectClass: domain\ndc: corp\n`, ...people].join("\n");
    execFileSync("/usr/sbin/slapadd", ["-f", join(folder, "slapd.conf")], { input, stdio: "pipe" });
    const directory = new Directory(folder, [await freePort(), await freePort()]);
    scene.atEnd(() => directory.stop());
    await directory.resume();
    return directory;
  }

  #url(scheme: "ldap" | "ldaps"): string {
    return `${scheme}://${LOOPBACK}:${this.#ports[Number(scheme === "ldaps")]}`;
  }

  settings(scheme: "ldap" | "ldaps", adopts: boolean): string {
    return `ldap = { url = "${this.#url(scheme)}", bind_dn = "cn=weft,${BASE}", bind_password = "reader", base_dn = "${BASE}", filter = "(employeeType=staff)", adopt_accounts = ${adopts} }`;
  }

  async resume(): Promise<void> {
    const options = [
      "-d",
      "0",
      "-f",
      join(this.#folder, "slapd.conf"),
      "-h",
      `${this.#url("ldap")} ${this.#url("ldaps")}`,
    ];
    const child = spawn("/usr/sbin/slapd", options, { stdio: "ignore" });
    this.#stop = async () => child.kill() && once(child, "exit");
    const answers = (): Promise<boolean> => {
      const socket = net.connect(this.#ports[1] ?? 0, LOOPBACK);
      return once(socket, "connect").then(
        () => Boolean(socket.destroy()),
        () => false,
      );
    };
    await eventually("slapd listens", answers, Boolean);
  }

  stop(): Promise<unknown> {
    return this.#stop();
  }
}
