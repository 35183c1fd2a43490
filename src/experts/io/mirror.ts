// Opens a mirror: a folder on another drive with copies of some or all of the files that hold a model's experts. A
// thread of its own does it, so that a drive which never answers can be dropped.

import { awakeTimer } from "../../util/concurrency/awake-timer.ts";
import type { Notify } from "../../util/errors.ts";
import { Thread } from "../../util/workers.ts";
import type { Drive } from "./drives.ts";
import type { MirrorApi, MirrorRequest } from "./mirror-worker.ts";
import { HUNG_MILLISECONDS } from "./readers.ts";

/** A thread can take long to start on a busy machine, which is no fault of the drive's. */
const START_MILLISECONDS = 60_000;

/** Undefined, with a notice, if the folder is of no use. The caller closes the files. */
export async function openMirror(request: MirrorRequest, notify: Notify): Promise<Drive | undefined> {
  const { folder } = request;
  const thread = new Thread<MirrorApi>("mirror", notify);
  const giveUp = (): void => thread.abandon(new Error("it does not answer"));
  let timer = awakeTimer(START_MILLISECONDS, giveUp);
  const onProgress = (): void => {
    timer[Symbol.dispose]();
    timer = awakeTimer(HUNG_MILLISECONDS, giveUp);
  };
  try {
    return { folder, files: await thread.call("open", [request], { onProgress }) };
  } catch (error) {
    notify(`dropping the mirror ${folder}: ${(error as Error).message}`);
    return undefined;
  } finally {
    timer[Symbol.dispose]();
    if (!thread.failure) thread.terminate();
  }
}
