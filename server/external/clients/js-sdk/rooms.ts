// The room list and timelines.

import assert from "node:assert/strict";

import {
  Direction,
  type EventTimeline,
  EventType,
  type MatrixClient,
  type MatrixEvent,
  MsgType,
  RelationType,
  type Room,
  type Thread,
} from "matrix-js-sdk";

import type { ListedRoom, Message, RoomActions } from "../support/puppet.ts";

function listed(room: Room): ListedRoom {
  return {
    id: room.roomId,
    name: room.name,
    invited: room.getMyMembership() === "invite",
    joined: room.getJoinedMemberCount(),
    unread: room.getUnreadNotificationCount(),
  };
}

/**
 * The SDK fetches a thread's root again while it sends a reply. If the server's count there has the reply already, the
 * SDK still adds one for the echo. So on a device that has replied, the replies themselves are counted.
 */
function replies(thread: Thread | null): number {
  const events = thread?.events.filter((event) => event.isRelation(RelationType.Thread)) ?? [];
  return events.some((event) => event.getTxnId()) ? events.length : (thread?.length ?? 0);
}

function message(room: Room, event: MatrixEvent): Message {
  const id = event.getId() ?? "";
  const reactions = room.relations.getChildEventsForEvent(id, RelationType.Annotation, EventType.Reaction);
  return {
    id,
    body: event.isDecryptionFailure() ? null : (event.getContent().body ?? null),
    encrypted: event.isEncrypted(),
    reactions: reactions?.getSortedAnnotationsByKey()?.map(([key]) => key) ?? [],
    readBy: room.getUsersReadUpTo(event).filter((user) => user !== event.getSender()),
    replies: replies(room.getThread(id)),
  };
}

function isShown(event: MatrixEvent): boolean {
  const types: string[] = [EventType.RoomMessage, EventType.RoomMessageEncrypted];
  return types.includes(event.getType()) && !event.isRedacted() && !event.isRelation(RelationType.Replace);
}

export function rooms(client: MatrixClient): RoomActions {
  function known(id: string): Room {
    return client.getRoom(id) ?? assert.fail(`${id} is not known`);
  }

  function live(room: string, thread?: string): EventTimeline | undefined {
    return thread ? known(room).getThread(thread)?.liveTimeline : known(room).getLiveTimeline();
  }

  /** The live timeline, after the earlier ones that scrolling back has joined to it. */
  function chain(timeline: EventTimeline | null | undefined): EventTimeline[] {
    return timeline ? [...chain(timeline.getNeighbouringTimeline(Direction.Backward)), timeline] : [];
  }

  return {
    async rooms() {
      const current = client.getVisibleRooms().filter((room) => ["join", "invite"].includes(room.getMyMembership()));
      return current.sort((a, b) => b.getLastActiveTimestamp() - a.getLastActiveTimestamp()).map(listed);
    },
    async createRoom(name, state) {
      return (await client.createRoom({ name, initial_state: state })).room_id;
    },
    async invite(room, user) {
      await client.invite(room, user, { shareEncryptedHistory: true });
    },
    async join(room) {
      await client.joinRoom(room, { acceptSharedHistory: true });
    },
    async leave(room) {
      await client.leave(room);
    },
    async timeline(room, thread) {
      const events = chain(live(room, thread)).flatMap((timeline) => timeline.getEvents());
      await Promise.all(events.map((event) => client.decryptEventIfNeeded(event)));
      return events.filter(isShown).map((event) => message(known(room), event));
    },
    async paginate(room, thread) {
      const [earliest] = chain(live(room, thread));
      if (!earliest?.getPaginationToken(Direction.Backward)) return true;
      await client.paginateEventTimeline(earliest, { backwards: true, limit: 20 });
      return false;
    },
    async send(room, body, thread) {
      // An app opens a thread before its first reply is sent.
      if (thread && !live(room, thread)) known(room).createThread(thread, known(room).findEventById(thread), [], true);
      await client.sendTextMessage(room, thread ?? null, body);
    },
    async edit(room, event, body) {
      await client.sendMessage(room, {
        msgtype: MsgType.Text,
        body: `* ${body}`,
        "m.new_content": { msgtype: MsgType.Text, body },
        "m.relates_to": { rel_type: RelationType.Replace, event_id: event },
      });
    },
    async react(room, event, key) {
      const relation = { rel_type: RelationType.Annotation, event_id: event, key } as const;
      await client.sendEvent(room, EventType.Reaction, { "m.relates_to": relation });
    },
    async redact(room, event) {
      await client.redactEvent(room, event);
    },
    async markRead(room, event) {
      await client.setRoomReadMarkers(room, event, known(room).findEventById(event));
    },
  };
}
