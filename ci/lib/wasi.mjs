#!/usr/bin/env -S node --no-warnings --no-liftoff --no-turbo-fast-api-calls
// usage: ci/lib/wasi.mjs PROGRAM.wasm [ARGUMENT...]
//
// Runs a program for wasm32-wasip1, with this environment and no files. Without Liftoff, Node optimizes
// every function before it first runs, which a loop that is timed needs. With V8's fast calls into WASI,
// Node 20 crashes at the end of a program whose memory has grown by tens of megabytes.
import { readFileSync } from "node:fs";
import { WASI } from "node:wasi";

const args = process.argv.slice(2);
const wasi = new WASI({ version: "preview1", args, env: process.env, returnOnExit: true });
const imports = { wasi_snapshot_preview1: wasi.wasiImport };
const { instance } = await WebAssembly.instantiate(readFileSync(args[0]), imports);
process.exitCode = wasi.start(instance);
