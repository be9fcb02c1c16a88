// What the scenarios ask of a client. Each SDK answers from its own state, as an app would show it.

export interface ListedRoom {
  id: string;
  name: string;
  invited: boolean;
  /** How many members have joined. */
  joined: number;
  unread: number;
}

export interface Message {
  /** Null until the server has acknowledged it. */
  id: string | null;
  /** Null while it can't be decrypted. */
  body: string | null;
  encrypted: boolean;
  reactions: string[];
  /** Those, other than its sender, whose receipt is on it. */
  readBy: string[];
  /** The length of the thread that starts at it. */
  replies: number;
}

export interface StateEvent {
  type: string;
  state_key: string;
  content: Record<string, unknown>;
}

/** Where a method takes a `thread`, that is the ID of the thread's root. */
export interface RoomActions {
  /** Joined rooms and invites, the most recently active first. */
  rooms(): Promise<ListedRoom[]>;
  createRoom(name: string, state: StateEvent[]): Promise<string>;
  invite(room: string, user: string): Promise<void>;
  join(room: string): Promise<void>;
  leave(room: string): Promise<void>;

  /** The messages that are loaded, oldest first. */
  timeline(room: string, thread?: string): Promise<Message[]>;
  /** Loads one page further back, and says whether that reached the start. */
  paginate(room: string, thread?: string): Promise<boolean>;
  send(room: string, body: string, thread?: string): Promise<void>;
  edit(room: string, event: string, body: string): Promise<void>;
  react(room: string, event: string, key: string): Promise<void>;
  redact(room: string, event: string): Promise<void>;
  markRead(room: string, event: string): Promise<void>;
}

export interface KeyActions {
  /** The devices that it knows a user to have, without asking the server, and whether each is cross-signed. */
  devices(user: string): Promise<Record<string, boolean>>;
  canDecrypt(room: string, event: object): Promise<boolean>;
  /** Sets up cross-signing, secret storage and key backup, and gives the recovery key. */
  setUpRecovery(): Promise<string>;
  recover(key: string): Promise<void>;
  /** Asks another user, or the user's own other devices, and gives the flow's ID. */
  requestVerification(user: string): Promise<string>;
  /** Takes the next step that is this side's, and gives the numbers to compare once there are any. */
  advanceVerification(user: string, flow: string): Promise<number[] | null>;
  confirmVerification(user: string, flow: string): Promise<void>;
  trusts(user: string): Promise<boolean>;
}

/** One device. */
export type Puppet = RoomActions & KeyActions;

export interface Login {
  url: string;
  user: string;
  password: string;
  /** A file for the SDK's own log. */
  log: string;
}

export interface Session {
  puppet: Puppet;
  device: string;
  stop(): void;
}

export interface Sdk {
  name: string;
  logIn(login: Login): Promise<Session>;
}
