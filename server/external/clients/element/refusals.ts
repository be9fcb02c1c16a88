// The errors that Element may get in the scenario. Any other is a fault.

import type { Exchange } from "../support/network.ts";

/** A status, a request without its query, and an error code unless the answer is a prompt to authenticate. */
type Refusal = [number, RegExp, string?];

/** The scenario on Synapse must meet each of these, and no other. */
export const SYNAPSE: Refusal[] = [
  [401, /^POST \S+\/v3\/register$/],
  [404, /^GET \S+\/v3\/room_keys\/version$/, "M_NOT_FOUND"],
  [404, /^GET \S+\/org\.matrix\.msc2965\/auth_issuer$/, "M_UNRECOGNIZED"],
  [404, /^GET \S+\/org\.matrix\.msc(2697\.v2|3814\.v1)\/dehydrated_device$/, "M_UNRECOGNIZED"],
];

export const WEFT: Refusal[] = [
  ...SYNAPSE,
  // Synapse answers so once it has the feature switched on.
  [404, /^GET \S+\/org\.matrix\.msc3814\.v1\/dehydrated_device$/, "M_NOT_FOUND"],
  // With no TURN server, Synapse gives an empty object, which the spec forbids.
  [404, /^GET \S+\/v3\/voip\/turnServer$/, "M_NOT_FOUND"],
];

function matches(known: Refusal, { request, status, refusal }: Exchange): boolean {
  const [line = ""] = request.split("?");
  return known[0] === status && known[1].test(line) && known[2] === refusal?.match(/"errcode": ?"(\w+)"/)?.[1];
}

export function unexpected(exchanges: Exchange[], expected: Refusal[]): string[] {
  const faults = exchanges.filter((it) => it.refusal !== undefined && !expected.some((known) => matches(known, it)));
  return [...new Set(faults.map(({ request, status, refusal }) => `${request}: ${status} ${refusal}`))];
}

export function unmet(exchanges: Exchange[], expected: Refusal[]): Refusal[] {
  return expected.filter((known) => !exchanges.some((it) => matches(known, it)));
}
