// Encryption between two SDKs. Every scenario ends with each device reading all that was meant for it.

import assert from "node:assert/strict";

import { scenario } from "../support/scene.ts";
import { pairs } from "../support/sdks.ts";
import { becomes, eventually } from "../support/wait.ts";

const ENCRYPTED = [{ type: "m.room.encryption", state_key: "", content: { algorithm: "m.megolm.v1.aes-sha2" } }];

/** Compares numbers between two devices, as their users would. */
async function verify(asker, asked) {
  const flow = await asker.app.requestVerification(asked.user);
  const advance = async () => [
    await asker.app.advanceVerification(asked.user, flow),
    await asked.app.advanceVerification(asker.user, flow),
  ];
  const [ours, theirs] = await eventually("both show numbers", advance, (numbers) => numbers.every(Boolean));
  assert.deepEqual(ours, theirs);
  await asker.app.confirmVerification(asked.user, flow);
  await asked.app.confirmVerification(asker.user, flow);
}

function seesSigned(observer, device) {
  const signed = async () => (await observer.app.devices(device.user))[device.id];
  return becomes(`whether ${observer.name} sees ${device.name} as cross-signed`, signed, true);
}

for (const [first, second] of pairs) {
  for (const where of ["one server", "two servers"]) {
    const play = (name, steps) =>
      scenario(`${first.name} with ${second.name}, ${where}: ${name}`, async (scene) => {
        const home = await scene.server();
        const away = where === "one server" ? home : await scene.server();
        const alice = await scene.device(first, await home.register("alice"));
        const bob = await scene.device(second, await away.register("bob"));
        await steps({ scene, alice, bob });
      });

    /** A room in which each has decrypted the other. */
    const conversation = async (alice, bob) => {
      const room = await alice.host(ENCRYPTED, bob);
      await bob.shows(room, await alice.say(room, "ping"), { body: "ping", encrypted: true });
      await alice.shows(room, await bob.say(room, "pong"), { body: "pong", encrypted: true });
      return room;
    };

    play("a device added mid-conversation reads on from there", async ({ scene, alice, bob }) => {
      const room = await conversation(alice, bob);
      const laptop = await scene.device(first, bob.account);
      for (const sender of [alice, bob]) await sender.knows(bob, laptop);
      await laptop.lists(room, { joined: 2 });
      await laptop.shows(room, await alice.say(room, "to both"), { body: "to both" });
      await laptop.shows(room, await bob.say(room, "from the old"), { body: "from the old" });
      await laptop.say(room, "from the new");
      const since = ["to both", "from the old", "from the new"];
      for (const reader of [alice, bob]) await reader.reads(room, ["ping", "pong", ...since]);
      await laptop.reads(room, [null, null, ...since]);
    });

    play("the fallback key stands in when one-time keys run out, and they are restocked", async ({ alice, bob }) => {
      const room = await alice.host(ENCRYPTED, bob);
      const claim = async () => {
        const wanted = { one_time_keys: { [bob.user]: { [bob.id]: "signed_curve25519" } } };
        const { one_time_keys: keys } = await alice.account.call("POST", "/keys/claim", wanted);
        return Object.values(keys[bob.user]?.[bob.id] ?? {})[0];
      };
      const uploads = () => bob.tap.exchanges.some(({ sent }) => sent.includes('"fallback":true'));
      await eventually("bob has uploaded a fallback key", uploads, Boolean);
      await bob.tap.stalled(async () => {
        const seen = new Set();
        for (let key = await claim(); !key.fallback; key = await claim()) {
          assert(!seen.has(key.key), "a key was handed out twice");
          seen.add(key.key);
        }
        assert(seen.size > 0);
        await alice.say(room, "on the fallback key");
      });
      await bob.reads(room, ["on the fallback key"]);
      await eventually("bob has new one-time keys", claim, (key) => !key.fallback);
      await bob.say(room, "reply");
      await alice.reads(room, ["on the fallback key", "reply"]);
    });

    play("users verify each other, and then a new device", async ({ scene, alice, bob }) => {
      await alice.app.setUpRecovery();
      const room = await conversation(alice, bob);
      await bob.app.setUpRecovery();
      await seesSigned(alice, bob);
      await seesSigned(bob, alice);
      assert.equal(await alice.app.trusts(bob.user), false);
      await verify(alice, bob);
      await becomes("alice's trust in bob", () => alice.app.trusts(bob.user), true);
      await becomes("bob's trust in alice", () => bob.app.trusts(alice.user), true);

      const laptop = await scene.device(first, bob.account);
      for (const observer of [alice, bob, laptop]) await observer.knows(bob, laptop);
      assert.equal((await alice.app.devices(bob.user))[laptop.id], false);
      await verify(laptop, bob);
      await seesSigned(alice, laptop);
      await laptop.shows(room, await alice.say(room, "verified"), { body: "verified" });
      await becomes("the new device's trust in alice", () => laptop.app.trusts(alice.user), true);
    });

    play("a new device restores history from the key backup", async ({ scene, alice, bob }) => {
      const key = await bob.app.setUpRecovery();
      const room = await conversation(alice, bob);
      const backedUp = async () => (await bob.account.call("GET", "/room_keys/version")).count;
      await becomes("the number of keys in bob's backup", backedUp, 2);
      await bob.account.call("POST", "/logout/all", {});

      const laptop = await scene.device(first, await bob.account.server.logIn(bob.user));
      await laptop.lists(room, { joined: 2 });
      await laptop.app.recover(key);
      await laptop.reads(room, ["ping", "pong"]);
      await alice.knows(laptop);
      await seesSigned(alice, laptop);
    });

    play("a member who left can't read on, until invited back with a new device", async ({ scene, alice, bob }) => {
      const room = await conversation(alice, bob);
      const ciphertext = (id) => alice.account.call("GET", `/rooms/${room}/event/${id}`);
      const shared = await alice.say(room, "shared");
      await bob.shows(room, shared, { body: "shared" });
      await bob.app.leave(room);
      await alice.lists(room, { joined: 1 });
      const secret = await alice.say(room, "secret");
      const laptop = await scene.device(second, bob.account);

      await alice.app.invite(room, bob.user);
      for (const device of [bob, laptop]) await device.lists(room, { invited: true });
      assert.equal(await bob.app.canDecrypt(room, await ciphertext(shared)), true);
      assert.equal(await bob.app.canDecrypt(room, await ciphertext(secret)), false);

      await alice.knows(bob, laptop);
      await alice.say(room, "welcome back");
      await laptop.accept(room);
      await laptop.reads(room, [null, null, null, null, "welcome back"]);
    });

    play("a device added while invited reads what is said before the join", async ({ scene, alice, bob }) => {
      const room = await alice.host(ENCRYPTED);
      await alice.app.invite(room, bob.user);
      await bob.lists(room, { invited: true });
      await alice.knows(bob);
      const laptop = await scene.device(second, bob.account);
      await alice.knows(bob, laptop);
      await alice.say(room, "while you were invited");
      await laptop.accept(room);
      await laptop.reads(room, ["while you were invited"]);
    });

    play("an invite brings the keys to earlier messages", async ({ alice, bob }) => {
      for (const device of [alice, bob]) await device.app.setUpRecovery();
      const room = await alice.host(ENCRYPTED);
      await alice.say(room, "before the invite");
      await alice.app.invite(room, bob.user);
      await bob.accept(room);
      await bob.reads(room, ["before the invite"]);
    });

    play("room keys sent just before kill -9 arrive", async ({ scene, alice, bob }) => {
      const room = await alice.host(ENCRYPTED, bob);
      await bob.tap.stalled(async () => {
        await alice.say(room, "last words");
        await scene.crash();
      });
      await bob.reads(room, ["last words"]);
      await bob.say(room, "still here");
      for (const reader of [alice, bob]) await reader.reads(room, ["last words", "still here"]);
    });

    if (where === "one server") continue;

    play(
      "room keys sent during a partition arrive, though both servers die before it heals",
      async ({ scene, alice, bob }) => {
        await conversation(alice, bob);
        // Nothing has been said here, so each side's first message needs a new room key.
        const room = await alice.host(ENCRYPTED, bob);
        const sent = await scene.partitioned(async () => {
          const sent = {
            "from alice": await alice.say(room, "from alice"),
            "from bob": await bob.say(room, "from bob"),
          };
          await alice.reads(room, ["from alice"]);
          await scene.crash();
          return sent;
        });
        for (const reader of [alice, bob]) {
          for (const [body, id] of Object.entries(sent)) await reader.shows(room, id, { body, encrypted: true });
        }
      },
    );

    play("a device added during a partition is heard of when it heals", async ({ scene, alice, bob }) => {
      const room = await conversation(alice, bob);
      const laptop = await scene.partitioned(() => scene.device(second, bob.account));
      await alice.knows(bob, laptop);
      await laptop.lists(room, { joined: 2 });
      await laptop.shows(room, await alice.say(room, "healed"), { body: "healed" });
    });
  }
}
