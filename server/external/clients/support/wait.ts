// Bounded waits, whose failures say what was seen.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect, isDeepStrictEqual } from "node:util";

import { settings } from "./settings.ts";

export const PATIENCE_MS = settings.patienceSeconds * 1000;

/** Looks until `done` holds of what it sees. */
export async function eventually<T>(what: string, look: () => T | Promise<T>, done: (seen: T) => unknown): Promise<T> {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const seen = await look();
    if (done(seen)) return seen;
    assert(Date.now() < deadline, `gave up waiting until ${what}; last saw ${inspect(seen, { depth: 4 })}`);
    await sleep(100);
  }
}

export async function becomes<T>(what: string, look: () => T | Promise<T>, wanted: T): Promise<void> {
  await eventually(`${what} is ${inspect(wanted)}`, look, (seen) => isDeepStrictEqual(seen, wanted));
}

/** Waits for `look` to find something. */
export async function found<T>(what: string, look: () => T | Promise<T>): Promise<NonNullable<T>> {
  return (await eventually(what, look, (seen) => seen != null)) as NonNullable<T>;
}
