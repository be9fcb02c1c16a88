// Clients that signed in to Synapse keep running while it is replaced by Weft.

import assert from "node:assert/strict";

import { jsSdk } from "../js-sdk/session.ts";
import { scenario } from "../support/scene.ts";
import { becomes } from "../support/wait.ts";

const ENCRYPTED = [{ type: "m.room.encryption", state_key: "", content: { algorithm: "m.megolm.v1.aes-sha2" } }];

scenario("js-sdk carries on after a move from Synapse", async (scene) => {
  const synapse = await scene.synapse();
  const [home, away] = [synapse.daemon, await scene.server()];
  const alice = await scene.device(jsSdk, await home.register("alice"));
  const bob = await scene.device(jsSdk, await home.register("bob"));
  const carol = await scene.device(jsSdk, await away.register("carol"));
  const recoveryKey = await alice.app.setUpRecovery();

  const room = await alice.host(ENCRYPTED, bob, carol);
  const said = [];
  const speak = async (when, ...speakers) => {
    for (const speaker of speakers) {
      said.push(`${speaker.name}, ${when}`);
      const id = await speaker.say(room, said.at(-1));
      for (const reader of [alice, bob, carol]) await reader.shows(room, id, { body: said.at(-1), encrypted: true });
    }
  };
  await speak("on Synapse", alice, bob, carol);
  const backedUp = async () => (await alice.account.call("GET", "/room_keys/version")).count;
  await becomes("the number of keys in alice's backup", backedUp, 3);
  said.push(...(await bob.account.chatter(room, "filler", 25)));

  // It has only the room's newest events, and Synapse's token for the rest.
  const laptop = await scene.device(jsSdk, alice.account);
  await laptop.lists(room, { joined: 3 });
  await laptop.app.recover(recoveryKey);
  for (const observer of [alice, bob, carol]) await observer.knows(alice, laptop);

  // Nothing has been said here, so Bob needs a room key that waits for him on Synapse.
  const quiet = await alice.host(ENCRYPTED, bob);
  await bob.tap.stalled(async () => {
    // This ends the long poll that he has open, and he can start no other.
    await alice.account.chatter(quiet, "wake", 1);
    await alice.say(quiet, "just before the move");
    await synapse.move();
  });
  await bob.reads(quiet, ["wake 1 of 1", "just before the move"]);

  await speak("on Weft", carol, bob, alice, laptop);
  for (const reader of [alice, bob, carol, laptop]) await reader.reads(room, said);

  // A new device needs the password, the secret storage, the backup and the others' one-time keys.
  await becomes("the number of keys in alice's backup", async () => (await backedUp()) >= 5, true);
  const tablet = await scene.device(jsSdk, alice.account);
  await tablet.lists(room, { joined: 3 });
  await tablet.app.recover(recoveryKey);
  for (const observer of [bob, carol]) {
    await observer.knows(alice, laptop, tablet);
    const signed = async () => Object.values(await observer.app.devices(alice.user));
    await becomes(`which of alice's devices ${observer.name} sees as cross-signed`, signed, [true, true, true]);
  }
  await speak("from a new device", tablet);
  await tablet.reads(room, said);

  for (const device of [alice, bob, laptop]) {
    assert.equal(device.count("/login"), 1);
    const unknown = device.tap.exchanges.filter(({ status }) => status === 401);
    assert.deepEqual(unknown, []);
  }
});
