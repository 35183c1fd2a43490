// Opens folders on other drives that hold copies of some or all of a container's banks. A thread of its own does it, so
// that a drive which never answers is dropped as it would be later.

import { MessageChannel, type MessagePort, receiveMessageOnPort } from "node:worker_threads";
import type { BankFile } from "../../container/record-checks.ts";
import type { Notify } from "../../util/errors.ts";
import { startWorker } from "../../util/workers.ts";
import type { Drive } from "./read-work.ts";
import { HUNG_MILLISECONDS } from "./readers.ts";

export interface MirrorRequest {
  folder: string;
  own: BankFile[];
  experts: number;
  recordBytes: number;
  directIo: boolean;
}

export interface MirrorMessage extends MirrorRequest {
  /** One number: 0 until the thread runs, then a count of its calls to a drive, then FINISHED. */
  progress: Int32Array;
  port: MessagePort;
}

export interface OpenedMirror {
  banks: Drive["banks"];
  notices: string[];
}

export const FINISHED = -1;
/** A thread can take long to start on a busy machine, which is no fault of the drive's. */
const START_MILLISECONDS = 60_000;
/** Time is counted in short waits, so that a process which was suspended has not waited. */
const WAIT_MILLISECONDS = 100;

/** Undefined, with a notice, if the folder is of no use. The caller closes the files. */
export function openMirror(request: MirrorRequest, notify: Notify): Drive | undefined {
  const { folder } = request;
  const progress = new Int32Array(new SharedArrayBuffer(4));
  const { port1, port2 } = new MessageChannel();
  const worker = startWorker("mirror", () => {});
  worker.postMessage({ ...request, progress, port: port2 } satisfies MirrorMessage, [port2]);
  for (let seen = 0, waited = 0; seen !== FINISHED && waited < (seen ? HUNG_MILLISECONDS : START_MILLISECONDS); ) {
    waited = Atomics.wait(progress, 0, seen, WAIT_MILLISECONDS) === "timed-out" ? waited + WAIT_MILLISECONDS : 0;
    seen = Atomics.load(progress, 0);
  }
  const opened: OpenedMirror | undefined = receiveMessageOnPort(port1)?.message;
  port1.close();
  if (opened) worker.terminate();
  else worker.unref();
  for (const notice of opened?.notices ?? [`dropping the mirror ${folder}: it does not answer`]) notify(notice);
  return opened?.banks.some(Boolean) ? { folder, banks: opened.banks } : undefined;
}
