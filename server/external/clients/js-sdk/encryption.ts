// Devices, cross-signing, recovery and interactive verification.

import assert from "node:assert/strict";

import { type MatrixClient, MatrixEvent } from "matrix-js-sdk";
import {
  type CryptoCallbacks,
  CryptoEvent,
  decodeRecoveryKey,
  VerificationPhase,
  type VerificationRequest,
} from "matrix-js-sdk/lib/crypto-api/index.js";

import type { KeyActions } from "../support/puppet.ts";

/** Holds the recovery key, where an app would ask its user for it. */
export class Keychain implements CryptoCallbacks {
  key: Uint8Array<ArrayBuffer> | undefined;

  getSecretStorageKey: CryptoCallbacks["getSecretStorageKey"] = async ({ keys }) => {
    const [id] = Object.keys(keys);
    return id && this.key ? [id, this.key] : null;
  };
}

/**
 * A `fetch` that sends a verification's messages one at a time. If the other side's `mac` arrives while its own is
 * on its way, the SDK sends `done` beside it, and a `done` that arrives first is dropped: that side never finishes.
 */
export function verifyingInOrder(): typeof fetch {
  let last: Promise<unknown> = Promise.resolve();
  return (url, options) => {
    if (!String(url).includes("/m.key.verification.")) return fetch(url, options);
    const answer = last.then(() => fetch(url, options));
    last = Promise.allSettled([answer]);
    return answer;
  };
}

export function encryption(client: MatrixClient, keychain: Keychain): KeyActions {
  const crypto = client.getCrypto() ?? assert.fail("encryption is off");
  const requests: VerificationRequest[] = [];
  const verifying = new Map<string, Promise<void>>();
  client.on(CryptoEvent.VerificationRequestReceived, (request) => requests.push(request));

  function requestOf(flow: string): VerificationRequest | undefined {
    return requests.find(({ transactionId }) => transactionId === flow);
  }

  return {
    async devices(user) {
      const signed: Record<string, boolean> = {};
      for (const id of (await crypto.getUserDeviceInfo([user])).get(user)?.keys() ?? []) {
        signed[id] = (await crypto.getDeviceVerificationStatus(user, id))?.signedByOwner ?? false;
      }
      return signed;
    },
    async canDecrypt(room, json) {
      const event = new MatrixEvent({ ...json, room_id: room });
      await client.decryptEventIfNeeded(event);
      return !event.isDecryptionFailure();
    },
    async setUpRecovery() {
      const key = await crypto.createRecoveryKeyFromPassphrase();
      keychain.key = key.privateKey;
      await crypto.bootstrapCrossSigning({ authUploadDeviceSigningKeys: (upload) => upload(null) });
      await crypto.bootstrapSecretStorage({ createSecretStorageKey: async () => key, setupNewKeyBackup: true });
      return key.encodedPrivateKey ?? assert.fail("the key has no written form");
    },
    async recover(key) {
      keychain.key = decodeRecoveryKey(key);
      await crypto.userHasCrossSigningKeys();
      await crypto.bootstrapCrossSigning({});
      await crypto.loadSessionBackupPrivateKeyFromSecretStorage();
      await crypto.checkKeyBackupAndEnable();
      await crypto.restoreKeyBackup();
    },
    async requestVerification(user) {
      const shared = client.getRooms().find((room) => room.getMember(user)) ?? assert.fail("no room is shared");
      const own = user === client.getUserId();
      const request = await (own
        ? crypto.requestOwnUserVerification()
        : crypto.requestVerificationDM(user, shared.roomId));
      requests.push(request);
      return request.transactionId ?? assert.fail("the request was not sent");
    },
    async advanceVerification(_, flow) {
      const request = requestOf(flow);
      if (!request) return null;
      assert.notEqual(request.phase, VerificationPhase.Cancelled, `cancelled: ${request.cancellationCode}`);
      if (request.phase === VerificationPhase.Requested && !request.initiatedByMe) await request.accept();
      if (request.phase === VerificationPhase.Ready && request.initiatedByMe)
        await request.startVerification("m.sas.v1");
      if (request.verifier && !verifying.has(flow)) verifying.set(flow, request.verifier.verify());
      return request.verifier?.getShowSasCallbacks()?.sas.decimal ?? null;
    },
    async confirmVerification(_, flow) {
      await (requestOf(flow)?.verifier?.getShowSasCallbacks() ?? assert.fail("there is nothing to confirm")).confirm();
    },
    async trusts(user) {
      return (await crypto.getUserVerificationStatus(user)).isCrossSigningVerified();
    },
  };
}
