// Two people in two browsers, from logging in to leaving.

import assert from "node:assert/strict";

import { Browsers, webClient } from "../browser/browsers.ts";
import { PASSWORD } from "../support/daemon.ts";
import { scenario } from "../support/scene.ts";
import { eventually } from "../support/wait.ts";

const shows = (screen, text) => screen.timeline.getByText(text);

for (const { where, encrypted } of [
  { where: "one server", encrypted: true },
  { where: "two servers", encrypted: false },
]) {
  scenario(
    `${webClient.name}, ${where}: two people chat in ${encrypted ? "an encrypted" : "a plain"} room`,
    async (scene) => {
      const home = await scene.server();
      const away = where === "one server" ? home : await scene.server();
      const accounts = { alice: await home.register("alice"), bob: await away.register("bob") };
      const browsers = await Browsers.launch(scene);
      const alice = await browsers.open("alice", home);
      const bob = await browsers.open("bob", away);

      await browsers.step("log in", async () => {
        await alice.logIn("alice", PASSWORD);
        await bob.logIn("bob", PASSWORD);
      });
      await browsers.step("create a room", () => alice.createRoom("Loom", encrypted));

      const [room] = (await accounts.alice.call("GET", "/joined_rooms")).joined_rooms;
      // Alice keeps up, since Hydrogen loses the order of its timeline if one gap opens while it fills another.
      const history = await accounts.alice.chatter(room, "Earlier message", 50, (body) => shows(alice, body).waitFor());
      // A client may put the time right after a message's text.
      const loaded = async () => (await bob.timeline.innerText()).match(/Earlier message \d+ of 50/g) ?? [];

      await browsers.step("invite", async () => {
        await alice.invite(accounts.bob.id);
        await bob.roomList.getByText("Loom").waitFor();
      });
      await browsers.step("accept", async () => {
        await bob.accept("Loom");
        await alice.timeline.getByText(/bob.* joined the room/).waitFor();
      });
      await browsers.step("a message each way", async () => {
        await alice.send("Hello <b>Bob</b> & welcome");
        await shows(bob, "Hello <b>Bob</b> & welcome").waitFor();
        await bob.send("Grüß dich, Alice");
        await shows(alice, "Grüß dich, Alice").waitFor();
        const { chunk } = await accounts.bob.call("GET", `/rooms/${room}/messages?dir=b&limit=1`);
        assert.equal(chunk[0].type, encrypted ? "m.room.encrypted" : "m.room.message");
      });
      await browsers.step("an image", async () => {
        const buffer = await alice.page.screenshot({ clip: { x: 0, y: 0, width: 480, height: 240 } });
        await alice.sendImage({ name: "corner.png", mimeType: "image/png", buffer });
        const shape = () =>
          bob.timeline.getByAltText(/corner\.png/).evaluate((image) => image.naturalWidth / image.naturalHeight);
        await eventually("the image has loaded, in its own shape", shape, (ratio) => ratio === 2);
      });
      await browsers.step("scroll back", async () => {
        assert(!(await loaded()).includes(history[0]), "there was nothing to scroll back to");
        const scroll = async () => {
          await bob.timeline.hover();
          await bob.page.mouse.wheel(0, -2000);
          return loaded();
        };
        assert.deepEqual(
          await eventually("the first message shows", scroll, (seen) => seen.includes(history[0])),
          history,
        );
      });
      await browsers.step("leave", async () => {
        await bob.leave();
        await bob.roomList.getByText("Loom").waitFor({ state: "detached" });
        await alice.timeline.getByText(/bob.* left the room/).waitFor();
      });
    },
  );
}
