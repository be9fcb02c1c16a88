// Runs the Rust puppet, and turns each method call into a line of JSON to it.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createWriteStream } from "node:fs";
import { createInterface } from "node:readline";

import type { Login, Puppet, Sdk, Session } from "../support/puppet.ts";

async function logIn(binary: string, { url, user, password, log }: Login): Promise<Session> {
  const child = spawn(binary, [url, user, password, `${log}.store`], { env: { RUST_LOG: "warn", ...process.env } });
  await once(child, "spawn");
  child.stderr.pipe(createWriteStream(log));
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();

  async function answer(to: string): Promise<unknown> {
    const line = await lines.next();
    assert(!line.done, `the puppet ended during ${to}: see ${log}`);
    const { ok, error } = JSON.parse(line.value);
    assert(error === undefined, `${to}: ${error}`);
    return ok;
  }

  function call(command: string, values: unknown[]): Promise<unknown> {
    child.stdin.write(`${JSON.stringify({ [command]: values })}\n`);
    return answer(command);
  }

  const puppet = new Proxy({} as Puppet, {
    get:
      (_, command: string) =>
      (...values: unknown[]) =>
        call(command, values),
  });
  return { puppet, device: String(await answer("login")), stop: () => child.kill("SIGKILL") };
}

export function rustSdk(binary: string): Sdk {
  return { name: "rust-sdk", logIn: (login) => logIn(binary, login) };
}
