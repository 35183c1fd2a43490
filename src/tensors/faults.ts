// What can be wrong with a tensor or an expert. In a message, each phrase follows its name.

export const FAULTS = {
  short: "is cut short",
  io: "cannot be read, as the drive reports an error",
  header: "is damaged: its header is wrong",
  format: "has an unknown format number, so it needs a newer waste, unless its header is damaged",
  checksum: "is damaged: its checksum does not match",
  index: "is damaged: an index lies outside its codebook",
  zeroed: "is damaged: it holds zeros",
  "not finite": "is damaged: it holds values that are not finite",
  foreign: "has been overwritten, or is from another conversion",
  gone: "has disappeared",
  hung: "does not arrive",
};

export type Fault = keyof typeof FAULTS;
