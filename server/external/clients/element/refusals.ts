// The errors that Element gets from Synapse too in the same scenario. Any other is a fault.

import type { Exchange } from "../support/network.ts";

/** A status, a request without its query, and an error code unless the answer is a prompt to authenticate. */
const EXPECTED: [number, RegExp, string?][] = [
  [401, /^POST \S+\/v3\/register$/],
  [404, /^GET \S+\/v3\/room_keys\/version$/, "M_NOT_FOUND"],
  [404, /^GET \S+\/org\.matrix\.msc2965\/auth_issuer$/, "M_UNRECOGNIZED"],
  [404, /^GET \S+\/org\.matrix\.msc(2697\.v2|3814\.v1)\/dehydrated_device$/, "M_UNRECOGNIZED"],
  // Synapse answers so once it has the feature switched on.
  [404, /^GET \S+\/org\.matrix\.msc3814\.v1\/dehydrated_device$/, "M_NOT_FOUND"],
];

export function unexpected(exchanges: Exchange[]): string[] {
  const faults = exchanges.filter(({ request, status, refusal }) => {
    if (refusal === undefined) return false;
    const [line = ""] = request.split("?");
    const errcode = refusal.match(/"errcode": ?"(\w+)"/)?.[1];
    return !EXPECTED.some((known) => known[0] === status && known[1].test(line) && known[2] === errcode);
  });
  return [...new Set(faults.map(({ request, status, refusal }) => `${request}: ${status} ${refusal}`))];
}
