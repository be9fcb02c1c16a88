// Life in rooms, for each SDK by itself: the js-sdk over /sync, and the Rust SDK over sliding sync.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { scenario } from "../support/scene.ts";
import { sdks } from "../support/sdks.ts";
import { becomes, eventually } from "../support/wait.ts";

for (const sdk of sdks) {
  for (const where of ["one server", "two servers"]) {
    const play = (name, steps) =>
      scenario(`${sdk.name}, ${where}: ${name}`, async (scene) => {
        const home = await scene.server();
        const away = where === "one server" ? home : await scene.server();
        const alice = await scene.device(sdk, await home.register("alice"));
        const bob = await scene.device(sdk, await away.register("bob"));
        await steps({ scene, alice, bob });
      });

    play("an invite can be declined, and a new joiner reads what was said before it", async ({ scene, alice, bob }) => {
      const room = await alice.host([]);
      const before = await alice.account.chatter(room, "before", 30);
      await alice.app.invite(room, bob.user);
      await bob.lists(room, { name: "Loom", invited: true });
      await bob.app.leave(room);
      await becomes("bob's room list", () => bob.app.rooms(), []);
      const membership = () => alice.account.call("GET", `/rooms/${room}/state/m.room.member/${bob.user}`);
      await eventually("the invite is declined", membership, (seen) => seen.membership === "leave");

      // The Rust SDK forgets a declined room in its store but not in its memory, and fails there until it restarts.
      const joiner = sdk.name === "rust-sdk" ? await scene.device(sdk, bob.account) : bob;
      await alice.app.invite(room, bob.user);
      await joiner.accept(room);
      await joiner.say(room, "hello");
      for (const reader of [alice, joiner]) await reader.reads(room, [...before, "hello"]);
    });

    play("a member who comes back reads what was said meanwhile", async ({ alice, bob }) => {
      const room = await alice.host([], bob);
      await bob.say(room, "goodbye");
      await bob.app.leave(room);
      await alice.lists(room, { joined: 1 });
      await becomes("bob's room list", () => bob.app.rooms(), []);
      const meanwhile = await alice.account.chatter(room, "meanwhile", 30);
      await alice.app.invite(room, bob.user);
      await bob.accept(room);
      await bob.say(room, "back");
      for (const reader of [alice, bob]) await reader.reads(room, ["goodbye", ...meanwhile, "back"]);
    });

    play("edits, reactions, redactions and threads show live and on a new device", async ({ scene, alice, bob }) => {
      const room = await alice.host([], bob);
      const root = await alice.say(room, "helo");
      const mistake = await alice.say(room, "wrong room");
      await bob.reads(room, ["helo", "wrong room"]);
      await alice.app.edit(room, root, "hello");
      await alice.app.redact(room, mistake);
      await bob.app.react(room, root, "🧵");
      await bob.say(room, "first reply", root);
      await alice.shows(room, root, { replies: 1 });
      await alice.say(room, "second reply", root);
      await bob.shows(room, root, { replies: 2 });
      const later = await alice.account.chatter(room, "later", 25);
      await bob.reads(room, ["hello", ...later]);

      const laptop = await scene.device(sdk, bob.account);
      await laptop.lists(room, { name: "Loom" });
      for (const reader of [alice, bob, laptop]) {
        await reader.reads(room, ["hello", ...later]);
        await reader.shows(room, root, { reactions: ["🧵"], replies: 2 });
        await reader.reads(room, ["hello", "first reply", "second reply"], root);
      }
    });

    play("a receipt reaches the sender and clears the unread count", async ({ alice, bob }) => {
      const room = await alice.host([], bob);
      await bob.say(room, "here");
      await alice.reads(room, ["here"]);
      const ids = [await alice.say(room, "one"), await alice.say(room, "two"), await alice.say(room, "three")];
      await bob.lists(room, { unread: 3 });
      await bob.app.markRead(room, ids[2]);
      await bob.lists(room, { unread: 0 });
      await alice.shows(room, ids[2], { readBy: [bob.user] });
      await alice.say(room, "four");
      await bob.lists(room, { unread: 1 });
    });

    play("scrolling back closes a gap, with no hole and no repeat", async ({ alice, bob }) => {
      const room = await alice.host([], bob);
      const said = await alice.account.chatter(room, "before", 3);
      await bob.reads(room, said);
      await bob.tap.stalled(async () => {
        said.push(...(await alice.account.chatter(room, "missed", 35)));
        await alice.account.call("PUT", `/rooms/${room}/state/m.room.name`, { name: "Warp" });
        said.push(...(await alice.account.chatter(room, "also missed", 35)));
        const newest = () => bob.account.call("GET", `/rooms/${room}/messages?dir=b&limit=1`);
        await eventually("bob's server has it all", newest, ({ chunk }) => chunk[0].content.body === said.at(-1));
      });
      await bob.lists(room, { name: "Warp" });
      const loaded = await eventually(
        "bob catches up",
        () => bob.app.timeline(room),
        (seen) => seen.at(-1)?.body === said.at(-1),
      );
      assert(loaded.length < said.length, "there was no gap");
      await bob.reads(room, said);
    });

    play("clients carry on after kill -9, and then fall quiet", async ({ scene, alice, bob }) => {
      const room = await alice.host([], bob);
      const said = await alice.account.chatter(room, "before", 25);
      await bob.reads(room, said);
      await bob.tap.stalled(async () => {
        said.push(...(await alice.account.chatter(room, "unseen", 3)));
        await scene.crash();
      });
      await alice.say(room, "after");
      await bob.reads(room, [...said, "after"]);
      await bob.say(room, "reply");
      for (const reader of [alice, bob]) await reader.reads(room, [...said, "after", "reply"]);

      const syncsInASecond = async () => {
        const before = bob.count("/sync");
        await sleep(1000);
        return bob.count("/sync") - before;
      };
      await becomes("the number of bob's syncs in a second", syncsInASecond, 0);
    });
  }

  scenario(`${sdk.name}: the room list holds every room, the most recently active first`, async (scene) => {
    const server = await scene.server();
    const account = await server.register("alice");
    const rooms = [];
    // More than the first window of a sliding sync.
    for (let number = 0; number < 25; number++) {
      const { room_id: id } = await account.call("POST", "/createRoom", { name: `Room ${number}` });
      await account.chatter(id, "message", 1);
      rooms.unshift({ id, name: `Room ${number}` });
    }
    const alice = await scene.device(sdk, account);
    const list = async () => (await alice.app.rooms()).map(({ id, name }) => ({ id, name }));
    await becomes("the room list", list, rooms);

    rooms.unshift(rooms.pop());
    await account.chatter(rooms[0].id, "news", 1);
    await becomes("the room list", list, rooms);

    const bob = await server.register("bob");
    await bob.call("PUT", `/profile/${bob.id}/displayname`, { displayname: "Bob" });
    const { room_id: unnamed } = await bob.call("POST", "/createRoom", { invite: [account.id], is_direct: true });
    await alice.lists(unnamed, { name: "Bob", invited: true });
    await alice.accept(unnamed);
    await alice.lists(unnamed, { name: "Bob", joined: 2 });
  });
}
