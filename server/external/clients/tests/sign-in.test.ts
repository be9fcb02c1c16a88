// People sign in through Chromium, with the SDKs' own OAuth code, a real provider, a real directory and a real mail server.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { QrCodeData } from "@matrix-org/matrix-sdk-crypto-wasm";
import { createClient } from "matrix-js-sdk";
import {
  isSignInWithQRAvailable,
  linkNewDeviceByGeneratingQR,
  MSC4108RendezvousSession,
  MSC4108SecureChannel,
  MSC4108SignInWithQR,
} from "matrix-js-sdk/lib/rendezvous/index.js";

import { register, signIn, start } from "../sign-in/app.ts";
import { Directory, MailServer, provider } from "../sign-in/counterparts.ts";
import { Phone } from "../sign-in/phone.ts";
import { Account, PASSWORD, TLS } from "../support/daemon.ts";
import { scenario } from "../support/scene.ts";
import { settings } from "../support/settings.ts";
import { becomes } from "../support/wait.ts";

async function setUp(scene, more = () => "", registration = "open") {
  const home = await scene.server(registration);
  await home.configure(
    `discovery.base_url = "${home.url}"\nrate_limits.anonymous = { per_minute = 600, burst = 100 }\n${await more(home)}`,
  );
  return { home, phone: await Phone.open(scene, home) };
}

/** Alice's first device, which has set up cross-signing and shows a QR code. */
async function showQrCode(scene) {
  const { home, phone } = await setUp(scene);
  await home.register("alice");
  const laptop = await signIn(scene, home, phone, () => phone.signIn("alice"));
  await laptop.initRustCrypto({ useIndexedDB: false });
  await laptop.startClient();
  await laptop.getCrypto().bootstrapCrossSigning({ authUploadDeviceSigningKeys: (upload) => upload(null) });
  assert(await isSignInWithQRAvailable(laptop));
  const shown = await linkNewDeviceByGeneratingQR(laptop, () => {}, new AbortController().signal);
  scene.atEnd(() => shown.close());
  const grant = async () => {
    await shown.negotiateProtocols();
    const { verificationUri } = await shown.deviceAuthorizationGrant();
    const shared = shown.shareSecrets();
    await phone.go(verificationUri);
    await phone.sees("Let Phone in?", "only if you are holding that device");
    await phone.press("Allow");
    await phone.sees("The device is allowed");
    await shared;
  };
  const trusts = async (device) =>
    (await laptop.getCrypto().getDeviceVerificationStatus(laptop.getUserId(), device))?.crossSigningVerified;
  return { home, phone, laptop, shown, grant, trusts };
}

scenario("js-sdk signs up, refreshes across a crash, resets its identity and signs out", async (scene) => {
  const { home, phone } = await setUp(scene, () => "sessions.refresh_seconds = 2", "by token");
  const token = await home.registrationToken();
  const signUp = async () => {
    await phone.sees("Make an account");
    await phone.type({ "User name": "alice", Password: PASSWORD, "Registration token": "wrong" });
    await phone.sees("Make an account", "token is not valid");
    await phone.type({ Password: PASSWORD, "Registration token": token });
  };
  const client = await signIn(scene, home, phone, signUp, "create");
  const first = client.getAccessToken();
  await scene.crash();
  await sleep(2100);
  assert.equal((await client.whoami()).user_id, `@alice:${home.name}`);
  assert.notEqual(client.getAccessToken(), first);

  await client.initRustCrypto({ useIndexedDB: false });
  const crypto = client.getCrypto();
  await crypto.bootstrapCrossSigning({ authUploadDeviceSigningKeys: (upload) => upload(null) });
  const before = await crypto.getCrossSigningKeyId();
  const approve = async (upload) => {
    const { data } = await upload(null).then(assert.fail, (challenge) => challenge);
    await phone.go(data.params["m.oauth"].url);
    await phone.sees("Reset your identity");
    await phone.press("Approve the reset");
    await phone.sees("The reset is approved");
    await upload({ session: data.session });
  };
  await crypto.bootstrapCrossSigning({ setupNewCrossSigning: true, authUploadDeviceSigningKeys: approve });
  assert.notEqual(await crypto.getCrossSigningKeyId(), before);

  await phone.go("account");
  await phone.sees("Your account", "Last used");
  await phone.press("Chat <i>&</i> more");
  await phone.sees("Session");
  await phone.go("link");
  await phone.type({ code: "AAAA-AAAA" });
  await phone.sees("Link a device", "not known");
  await phone.go("authorize?client_id=nobody");
  await phone.sees("That did not work");
  const last = client.getAccessToken();
  await client.logout(true);
  await assert.rejects(new Account(home, "", last).call("GET", "/account/whoami"), /not known/);
  await phone.go("account?action=org.matrix.account_deactivate");
  await phone.signIn("alice");
  await phone.sees("Close your account");
  await phone.press("I am sure", "Space");
  await phone.press("Close the account");
  await phone.sees("Your account is closed");
});

scenario("js-sdk signs a second device in by QR code, and it ends verified", async (scene) => {
  const { home, shown, grant, trusts } = await showQrCode(scene);
  const [code, app] = [QrCodeData.fromBytes(shown.code), await register(home, "Phone")];
  const channel = new MSC4108SecureChannel(new MSC4108RendezvousSession({ url: code.rendezvousUrl }), code.publicKey);
  const scanned = new MSC4108SignInWithQR(channel, true);
  const scan = async () => {
    await scanned.negotiateProtocols();
    await scanned.deviceAuthorizationGrant({ metadata: app.metadata, ...app.context });
    const client = await start(scene, home, app, await scanned.completeLoginOnNewDevice(app.context));
    await client.initRustCrypto({ useIndexedDB: false });
    await client.getCrypto().importSecretsBundle((await scanned.shareSecrets()).secrets);
    await client.startClient();
    await client.getCrypto().userHasCrossSigningKeys();
    await client.getCrypto().crossSignDevice(app.context.deviceId);
  };
  await Promise.all([grant(), scan()]);
  assert.equal(scanned.checkCode, shown.checkCode);
  await becomes("the first device's trust in the second", () => trusts(app.context.deviceId), true);
});

scenario("two providers, through the pages and through m.login.sso", async (scene) => {
  const both = async (home) => `${await provider(scene, home, "corp")}\n${await provider(scene, home, "club")}`;
  const { home, phone } = await setUp(scene, both);
  const client = await signIn(scene, home, phone, async () => {
    await phone.sees("Sign in");
    await phone.press("Continue with CORP");
    await phone.atProvider("alice");
  });
  assert.deepEqual(await client.getProfileInfo(`@alice:${home.name}`), { displayname: "alice <b>" });
  assert.equal((await client.getThreePids()).threepids[0].address, "alice@corp.test");
  await phone.go("account?action=providers");
  await phone.sees("Ways to sign in", "CORP is connected");

  await phone.page.context().clearCookies();
  const older = createClient({ baseUrl: home.url });
  await phone.go(older.getSsoLoginUrl(phone.back, "sso", "club"));
  await phone.atProvider("alice");
  await phone.sees("Welcome");
  await phone.type({ "User name": "other" });
  await phone.sees("Let a program on this computer in?");
  const token = (await phone.allow()).searchParams.get("loginToken");
  const session = await older.loginRequest({ type: "m.login.token", token });
  assert.equal(session.user_id, `@other:${home.name}`);

  const other = createClient({ baseUrl: home.url, accessToken: session.access_token });
  const { data } = await other.deleteDevice(session.device_id).then(assert.fail, (challenge) => challenge);
  await phone.page.context().clearCookies();
  await phone.go(other.getFallbackAuthUrl("m.login.sso", data.session));
  await phone.sees("Confirm that it is you", "remove a device");
  await phone.press("Continue with CLUB");
  await phone.atProvider("alice");
  await phone.sees("Confirmed");
  await other.deleteDevice(session.device_id, { session: data.session });
});

for (const tls of ["starttls", "implicit"]) {
  scenario(`a reset, a new address and a digest through a mail server with ${tls} TLS`, async (scene) => {
    const mail = await MailServer.start(scene, tls);
    const { home, phone } = await setUp(scene, () => mail.settings);
    const [alice, bob] = [await home.register("alice"), await home.register("bob")];
    await phone.go("account?action=addresses");
    await phone.signIn("alice");
    await phone.sees("Addresses");
    await phone.type({ "Add an email address": "alice@mail.test" });
    await phone.sees("Check your mail");
    await phone.go((await mail.next()).link);
    await phone.sees("Confirm your address");
    await phone.press("Add the address");
    await phone.sees("Your account", "alice@mail.test");

    await phone.press("Sign out of these pages");
    await phone.press("Forgotten your password?");
    await phone.sees("Forgotten password");
    await phone.type({ "Email address": "alice@mail.test" });
    const reset = await mail.next();
    assert.deepEqual(
      [reset.from, reset.subject],
      [{ name: "Wéft", address: "weft@mail.test" }, `Reset your password on ${home.name}`],
    );
    await phone.go(reset.link);
    await phone.sees("Set a new password");
    await phone.type({ "New password": "another" });
    await phone.signIn("alice@mail.test", "another");
    await phone.sees("Your account");

    const names = { app_display_name: "Mail", device_display_name: "Mail", lang: "en" };
    await alice.call("POST", "/pushers/set", {
      kind: "email",
      app_id: "m.email",
      pushkey: "alice@mail.test",
      data: {},
      ...names,
    });
    await bob.call("POST", "/createRoom", { name: "Grüße\r\nBcc: eve@mail.test", invite: [alice.id] });
    const digest = await mail.next();
    assert.match(digest.text, /^- An invite to "Grüße {2}Bcc: eve@mail.test"$/m);
    assert.deepEqual(
      [digest.bcc, digest.headers.find(({ key }) => key === "list-unsubscribe").value],
      [undefined, `<${digest.link}>`],
    );
    await phone.go(digest.link);
    await phone.sees("Unsubscribe");
    await phone.press("Stop the mails");
    await phone.sees("You are unsubscribed");
    assert.deepEqual(await alice.call("GET", "/pushers"), { pushers: [] });
  });
}

for (const [scheme, adopts] of [
  ["ldap", false],
  ["ldaps", true],
]) {
  scenario(`passwords from slapd over ${scheme}`, async (scene) => {
    const [directory, home] = [await Directory.start(scene), await scene.server()];
    const adminToken = await home.adminToken();
    await new Account(home, "", adminToken).request("PUT", `/_synapse/admin/v2/users/@erin:${home.name}`, {});
    await home.configure(`${directory.settings(scheme, adopts)}\nrate_limits.enabled = false`);
    const logIn = (user, password) =>
      createClient({ baseUrl: home.url }).loginRequest({
        type: "m.login.password",
        identifier: { type: "m.id.user", user },
        password,
      });
    const [dora, id] = [await logIn("dora", "Dora's"), `@dora:${home.name}`];
    for (const name of ["dora", "DORA@corp.test", id]) assert.equal((await logIn(name, "Dora's")).user_id, id);
    const client = createClient({ baseUrl: home.url, accessToken: dora.access_token });
    assert.deepEqual(await client.getProfileInfo(id), { displayname: "Dora D." });
    const wrong = [
      ["dora", "wrong"],
      ["dora", ""],
      ["d*", "Dora's"],
      ["*)(uid=Dora", "Dora's"],
      [" dora", "Dora's"],
      ["gone", "gone's"],
      ["nobody", "x"],
    ];
    for (const [name, password] of wrong) await assert.rejects(logIn(name, password), { httpStatus: 403 }, name);
    await assert.rejects(client.deleteDevice("X", { type: "m.login.password", password: "erin's" }), {
      httpStatus: 401,
    });
    await client.deleteDevice("X", { type: "m.login.password", password: "Dora's" });
    const erin = await logIn("erin", "erin's").then(
      ({ user_id }) => user_id,
      ({ data }) => data.error,
    );
    assert.match(erin, adopts ? /^@erin:/ : /Another account has your user name/);

    await directory.stop();
    await assert.rejects(logIn("dora", "Dora's"), { httpStatus: 503, message: /directory that checks passwords/ });
    await home.logIn("root");
    await directory.resume();
    await logIn("dora", "Dora's");
  });
}

function puppet(scene, url, way) {
  const child = spawn(settings.rustPuppet, [way, url, join(scene.folder, "store")], {
    env: { SSL_CERT_FILE: TLS.authority },
    stdio: ["pipe", "pipe", "inherit"],
  });
  scene.atEnd(() => child.kill("SIGKILL"));
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return { tell: (line) => child.stdin.write(`${line}\n`), hear: async () => JSON.parse((await lines.next()).value) };
}

if (settings.rustPuppet) {
  scenario("rust-sdk signs in with a code, refreshes and signs out", async (scene) => {
    // The SDK revokes a token only over HTTPS.
    const home = await scene.server();
    await home.configure(`discovery.base_url = "https://${home.name}"`);
    const [phone, alice] = [await Phone.open(scene, home), await home.register("alice")];
    const { tell, hear } = puppet(scene, `https://${home.name}`, "code");
    tell(phone.back);
    await phone.go(await hear());
    await phone.signIn("alice");
    tell(await phone.allow());
    assert.equal(await hear(), alice.id);
    assert.equal((await alice.call("GET", "/devices")).devices.length, 1);
  });

  scenario("rust-sdk scans the QR code of js-sdk, and ends verified", async (scene) => {
    const { home, shown, grant, trusts } = await showQrCode(scene);
    const { tell, hear } = puppet(scene, home.url, "scan");
    tell(QrCodeData.fromBytes(shown.code).toBase64());
    const [, { device, verified }] = await Promise.all([grant(), hear()]);
    assert(verified);
    await becomes("the first device's trust in the second", () => trusts(device), true);
  });
}
