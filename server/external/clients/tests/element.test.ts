// People use Element in Chromium, from signing up to talking with someone on Synapse.

import assert from "node:assert/strict";

import { Browsers } from "../element/browsers.ts";
import { SYNAPSE, unexpected, unmet, WEFT } from "../element/refusals.ts";
import { jsSdk } from "../js-sdk/session.ts";
import { PASSWORD } from "../support/daemon.ts";
import { scenario } from "../support/scene.ts";
import { becomes, found } from "../support/wait.ts";

scenario("Element on Weft", async (scene) => {
  const exchanges = await play(scene, await scene.server("by token"));
  assert.deepEqual(unexpected(exchanges, WEFT), []);
});

// This one holds the list of expected refusals against Synapse.
scenario("Element on Synapse", async (scene) => {
  const exchanges = await play(scene, (await scene.synapse("by token")).daemon);
  assert.deepEqual([unexpected(exchanges, SYNAPSE), unmet(exchanges, SYNAPSE)], [[], []]);
});

async function play(scene, home) {
  const token = await home.registrationToken();
  const browsers = await Browsers.launch(scene);
  const alice = await browsers.open("alice", home);
  const bob = await browsers.open("bob", home);
  const id = (user) => `@${user}:${home.name}`;
  const sent = (part) =>
    browsers.exchanges().filter(({ request }) => request.startsWith("PUT") && request.includes(part));

  await browsers.step("sign up", () =>
    Promise.all([alice.signUp("alice", PASSWORD, token), bob.signUp("bob", PASSWORD, token)]),
  );
  await browsers.step("set up recovery", () => Promise.all([alice.setUpRecovery(), bob.setUpRecovery()]));

  const said = ["Hello <b>Bob</b> & welcome", "Grüß dich, Alice"];
  await browsers.step("a direct message", async () => {
    await alice.startChat(id("bob"));
    await alice.say(said[0]);
    await bob.accept("alice", "Start chatting");
    await bob.message(said[0]).waitFor();
    await bob.say(said[1]);
    await alice.message(said[1]).waitFor();
    assert.deepEqual([sent("/send/m.room.encrypted/").length, sent("/send/m.room.message/").length], [2, 0]);
  });

  await browsers.step("a second device", async () => {
    const account = await home.logIn("alice");
    await becomes(
      "the number of keys in her backup",
      async () => (await account.call("GET", "/room_keys/version")).count,
      2,
    );
    await account.call("POST", "/logout", {});
    const laptop = await browsers.open("laptop", home);
    await laptop.logIn("alice", PASSWORD);
    await laptop.press("Verify with another device");
    await alice.press("Verify Session");
    await laptop.press("Start");
    const emoji = await laptop.emoji();
    assert.equal(emoji.length, 7);
    assert.deepEqual(await alice.emoji(), emoji);
    await laptop.press("They match");
    await alice.press("They match");
    await alice.press("Got it");
    await laptop.press("Got it");
    await laptop.open("bob");
    for (const text of said) await laptop.message(text).waitFor();
  });

  await browsers.close("laptop");

  await browsers.step("an image", async () => {
    const buffer = await alice.page.screenshot({ clip: { x: 0, y: 0, width: 480, height: 240 } });
    await alice.sendImage({ name: "corner.png", mimeType: "image/png", buffer });
    await showsImage(bob, "corner.png", 2);
  });

  await browsers.step("a thread", async () => {
    await bob.act(said[0], "Reply in thread");
    await bob.say("Thanks, in a thread", bob.panel);
    await alice.timeline.locator(".mx_ThreadSummary").getByText("1 reply").click();
    await alice.message("Thanks, in a thread", alice.panel).waitFor();
    await alice.say("Any time", alice.panel);
    await bob.message("Any time", bob.panel).waitFor();
    for (const screen of [alice, bob]) await screen.press("Close", screen.panel);
  });

  await browsers.step("an edit", async () => {
    await bob.edit(said[1], "Servus, Alice");
    await alice.message("Servus, Alice").getByText("(edited)").waitFor();
    assert.equal(await alice.message(said[1]).count(), 0);
  });

  const synapse = (await scene.synapse()).daemon;
  const carol = await scene.device(jsSdk, await synapse.register("carol"));
  await browsers.step("a room with a Synapse user", async () => {
    await alice.createRoom("Loom");
    await alice.type(`/invite ${carol.user}`);
    const room = await found("carol is invited", async () => (await carol.app.rooms())[0]?.id);
    await carol.app.join(room);
    await carol.lists(room, { invited: false });
    await carol.app.timeline(room);
    await alice.timeline.getByText(/carol.* joined the room/).waitFor();
    await alice.say("Hello from this side");
    const heard = await alice.message("Hello from this side").getAttribute("data-event-id");
    await carol.shows(room, heard, { body: "Hello from this side", encrypted: true });
    await carol.say(room, "Hello from Synapse");
    await alice.message("Hello from Synapse").waitFor();
  });

  await browsers.step("history from Synapse", async () => {
    const { room_id: room } = await carol.account.call("POST", "/createRoom", { name: "Archive" });
    const history = await carol.account.chatter(room, "Earlier message", 50);
    await carol.account.call("POST", `/rooms/${room}/invite`, { user_id: id("bob") });
    await bob.accept("Archive");
    const scroll = async () => {
      await bob.timeline.hover();
      await bob.page.mouse.wheel(0, -2000);
      return bob.timeline.locator(".mx_EventTile_body").allInnerTexts();
    };
    await becomes("what bob has scrolled through", scroll, history);
  });

  await browsers.step("search", async () => {
    for (const text of ["The shuttle is lost", "The warp is fine", "Found the shuttle"]) await bob.say(text);
    const results = await bob.search("shuttle");
    await becomes("what bob has found", () => results.allInnerTexts(), ["The shuttle is lost", "Found the shuttle"]);
  });

  await browsers.step("leave", async () => {
    await bob.press("Cancel");
    await bob.type("/part");
    await bob.listed("Archive").waitFor({ state: "detached" });
  });

  await browsers.step("a space", async () => {
    await alice.createSpace("Mill", "Dyeing", id("bob"));
    await bob.page.locator(".mx_SpacePanel").getByRole("button", { name: "Mill" }).click();
    await bob.press("Accept");
    const child = bob.page.locator(".mx_SpaceHierarchy_roomTile").filter({ hasText: "Dyeing" });
    await child.hover();
    await bob.press("Join", child);
    await bob.open("Dyeing");
    await bob.say("In through the space");
    await alice.open("Dyeing");
    await alice.message("In through the space").waitFor();
  });

  return browsers.exchanges();
}

function showsImage(screen, name, ratio) {
  const shape = () => screen.timeline.getByAltText(name).evaluate((image) => image.naturalWidth / image.naturalHeight);
  return becomes("the shape of the image", shape, ratio);
}
