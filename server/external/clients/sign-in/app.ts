// An app on matrix-js-sdk's own OAuth 2.0 and QR code.

import assert from "node:assert/strict";

import { createClient, type MatrixClient, OAuth2 } from "matrix-js-sdk";

import { fileLogger } from "../js-sdk/session.ts";
import type { Daemon } from "../support/daemon.ts";
import { LOOPBACK } from "../support/network.ts";
import type { Scene } from "../support/scene.ts";
import type { Phone } from "./phone.ts";

const logger = fileLogger();

export async function register(home: Daemon, client_name: string): Promise<OAuth2> {
  const metadata = await createClient({ baseUrl: home.url, logger }).getAuthMetadata();
  const clientId = await OAuth2.registerClient(metadata, {
    client_name,
    client_uri: "https://app.test/",
    application_type: "native",
    redirect_uris: [`http://${LOOPBACK}/back`],
  });
  return new OAuth2(metadata, { clientId });
}

/** A client that refreshes and revokes its tokens by itself. */
export async function start(
  scene: Scene,
  home: Daemon,
  app: OAuth2,
  tokens: { access_token: string; refresh_token?: string },
): Promise<MatrixClient> {
  const options = { baseUrl: home.url, logger, accessToken: tokens.access_token };
  const { user_id: userId, device_id: deviceId } = await createClient(options).whoami();
  assert.equal(deviceId, app.context.deviceId);
  const client = createClient({
    ...options,
    userId,
    deviceId,
    refreshToken: tokens.refresh_token,
    oauthClientId: app.context.clientId,
    onTokenRefresh: async () => {},
  });
  scene.atEnd(() => client.stopClient());
  return client;
}

/** The code flow. `enter` gets the phone from the first page to the question of consent. */
export async function signIn(
  scene: Scene,
  home: Daemon,
  phone: Phone,
  enter: () => Promise<void>,
  prompt?: string,
): Promise<MatrixClient> {
  const app = await register(home, "Chat <i>&</i> more");
  await phone.go(await app.generateAuthorizationCodeGrantUrl("st&te", phone.back, "fragment", prompt));
  await enter();
  await phone.sees("Let Chat <i>&</i> more in?");
  const answer = new URLSearchParams((await phone.allow()).hash.slice(1));
  assert.equal(answer.get("state"), "st&te");
  return start(scene, home, app, await app.completeAuthorizationCodeGrant(answer.get("code") ?? "", phone.back));
}
