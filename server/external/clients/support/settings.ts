// What the tests take from the environment. docs/evidence/clients.md describes each setting.

import { resolve } from "node:path";

const target = resolve(import.meta.dirname, "../../../..", process.env.CARGO_TARGET_DIR ?? "target");

export const settings = {
  weft: process.env.WEFT_BINARY ?? resolve(target, "debug/weft"),
  synapse: process.env.WEFT_SYNAPSE ?? "python3",
  rustPuppet: process.env.WEFT_RUST_PUPPET,
  chromium: process.env.WEFT_CHROMIUM ?? "chromium",
  patienceSeconds: Number(process.env.WEFT_PATIENCE ?? 90),
  artifacts: resolve(target, "clients"),
};
