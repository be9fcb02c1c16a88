// The SDKs in this run. The Rust one takes part when a setting names its puppet's binary.

import { jsSdk } from "../js-sdk/session.ts";
import { rustSdk } from "../rust-sdk/session.ts";
import type { Sdk } from "./puppet.ts";
import { settings } from "./settings.ts";

export const sdks: Sdk[] = settings.rustPuppet ? [jsSdk, rustSdk(settings.rustPuppet)] : [jsSdk];

/** Each SDK with each other one, both ways round. An SDK that is alone talks to itself. */
export const pairs: [Sdk, Sdk][] = sdks.flatMap((first) =>
  sdks.filter((second) => second !== first || sdks.length === 1).map((second): [Sdk, Sdk] => [first, second]),
);
