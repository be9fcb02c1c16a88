// A logged-in puppet, with the steps that scenarios share.

import type { Account } from "./daemon.ts";
import type { Tap } from "./network.ts";
import type { ListedRoom, Message, Puppet, Session, StateEvent } from "./puppet.ts";
import { becomes, eventually, found } from "./wait.ts";

export class Device {
  readonly name: string;
  readonly account: Account;
  readonly user: string;
  readonly id: string;
  readonly app: Puppet;
  readonly tap: Tap;

  constructor(name: string, account: Account, session: Session, tap: Tap) {
    [this.name, this.account, this.user] = [name, account, account.id];
    [this.id, this.app, this.tap] = [session.device, session.puppet, tap];
  }

  /** How many of its answered requests have `text` in their first line. */
  count(text: string): number {
    return this.tap.exchanges.filter(({ request }) => request.includes(text)).length;
  }

  async listed(room: string): Promise<ListedRoom | undefined> {
    return (await this.app.rooms()).find(({ id }) => id === room);
  }

  /** Waits until its room list says this of a room. */
  async lists(room: string, wanted: Partial<ListedRoom>): Promise<void> {
    await becomes(`the room in ${this.name}'s list`, async () => part(await this.listed(room), wanted), wanted);
  }

  /** Waits until a message in its timeline is like this. */
  async shows(room: string, id: string, wanted: Partial<Message>): Promise<void> {
    const look = async (): Promise<Message | undefined> =>
      (await this.app.timeline(room)).find((seen) => seen.id === id);
    await becomes(`the message on ${this.name}`, async () => part(await look(), wanted), wanted);
  }

  /** Makes a room and opens it, and has each guest accept an invite to it. */
  async host(state: StateEvent[], ...guests: Device[]): Promise<string> {
    const room = await this.app.createRoom("Loom", state);
    await this.lists(room, { joined: 1 });
    await this.app.timeline(room);
    for (const guest of guests) {
      await this.app.invite(room, guest.user);
      await guest.accept(room);
    }
    for (const member of [this, ...guests]) await member.lists(room, { joined: guests.length + 1 });
    return room;
  }

  /** Joins a room and opens it. */
  async accept(room: string): Promise<void> {
    await this.lists(room, { invited: true });
    await this.app.join(room);
    await eventually(
      `${this.name} is in the room`,
      () => this.listed(room),
      (seen) => seen && !seen.invited && seen.joined > 1,
    );
    await this.app.timeline(room);
  }

  /** Sends a message, and gives its ID once the server has acknowledged it. */
  async say(room: string, body: string, thread?: string): Promise<string> {
    await this.app.send(room, body, thread);
    const look = async (): Promise<string | null | undefined> =>
      (await this.app.timeline(room, thread)).find((seen) => seen.body === body)?.id;
    return found(`${this.name} has sent "${body}"`, look);
  }

  /** Scrolls back to the start until it shows just these messages, in order. Null is one that it can't decrypt. */
  async reads(room: string, bodies: (string | null)[], thread?: string): Promise<void> {
    const look = async (): Promise<(string | null)[]> => {
      await eventually(`${this.name} has scrolled to the start`, () => this.app.paginate(room, thread), Boolean);
      return (await this.app.timeline(room, thread)).map(({ body }) => body);
    };
    await becomes(`${this.name}'s timeline`, look, bodies);
  }

  /** Waits until it has heard that a user has just these devices. */
  async knows(...devices: [Device, ...Device[]]): Promise<void> {
    const look = async (): Promise<string[]> => Object.keys(await this.app.devices(devices[0].user)).sort();
    await becomes(`${this.name}'s list of ${devices[0].user}'s devices`, look, devices.map(({ id }) => id).sort());
  }
}

/** What `whole` has under the keys of `like`. */
function part<T extends object>(whole: T | undefined, like: Partial<T>): Partial<T> | undefined {
  return whole && (Object.fromEntries(Object.entries(whole).filter(([key]) => key in like)) as Partial<T>);
}
