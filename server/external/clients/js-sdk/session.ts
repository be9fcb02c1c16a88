// One device on matrix-js-sdk and its Rust crypto, set up as Element Web sets it up.

import { appendFileSync } from "node:fs";
import { format } from "node:util";

import { createClient, PendingEventOrdering } from "matrix-js-sdk";
import { type Logger, logger as sharedLogger } from "matrix-js-sdk/lib/logger.js";

import type { Login, Sdk, Session } from "../support/puppet.ts";
import { eventually } from "../support/wait.ts";
import { encryption, Keychain, verifyingInOrder } from "./encryption.ts";
import { rooms } from "./rooms.ts";

// Parts of the SDK ignore a client's own logger, and would fill the test report.
Object.assign(sharedLogger, fileLogger());

export function fileLogger(file?: string): Logger {
  const write = (...parts: unknown[]): void => {
    if (file) appendFileSync(file, `${new Date().toISOString()} ${format(...parts)}\n`);
  };
  const logger = {
    trace: () => {},
    debug: write,
    log: write,
    info: write,
    warn: write,
    error: write,
    getChild: () => logger,
  };
  return logger;
}

async function logIn({ url: baseUrl, user, password, log }: Login): Promise<Session> {
  const [logger, keychain] = [fileLogger(log), new Keychain()];
  const identifier = { type: "m.id.user", user };
  const session = await createClient({ baseUrl, logger }).loginRequest({
    type: "m.login.password",
    identifier,
    password,
  });
  const client = createClient({
    baseUrl,
    logger,
    userId: session.user_id,
    deviceId: session.device_id,
    accessToken: session.access_token,
    timelineSupport: true,
    cryptoCallbacks: keychain,
    fetchFn: verifyingInOrder(),
  });
  await client.initRustCrypto({ useIndexedDB: false });
  const puppet = { ...rooms(client), ...encryption(client, keychain) };
  await client.startClient({
    initialSyncLimit: 20,
    lazyLoadMembers: true,
    threadSupport: true,
    pendingEventOrdering: PendingEventOrdering.Detached,
  });
  await eventually("the first sync is done", () => client.isInitialSyncComplete(), Boolean);
  return { puppet, device: session.device_id, stop: () => client.stopClient() };
}

export const jsSdk: Sdk = { name: "js-sdk", logIn };
