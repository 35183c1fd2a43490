// The message that is being written, and its attachments, which may be chosen, pasted or dropped.

import { formatBytes, MIB } from "../util/units.ts";
import { call } from "./api.ts";
import { byId, el, fitHeight, icon, iconButton, isSendKey, showProblem } from "./dom.ts";
import type { Attachment } from "./store.ts";
import type { DocumentText, ModelSummary } from "./wire.ts";
import { counted } from "./words.ts";

/** The largest attachment whose base64 still fits the server's limit on a body. */
const MAX_BYTES = 47 * MIB;
const UNSENT_TEXT_KEY = "waste-draft";

export function attachmentChip(attachment: Attachment): HTMLElement {
  const { name } = attachment;
  if (attachment.kind === "image") return el("li", {}, el("img", { src: attachment.url, alt: name }));
  return el("li", {}, icon("file"), el("span", {}, name), el("small", {}, counted(attachment.tokens, "token")));
}

const dataUrlOf = (file: File): Promise<string> =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Is it a folder?`));
    reader.readAsDataURL(file);
  });

async function attachmentOf(file: File, model: ModelSummary): Promise<Attachment> {
  const { name, size, type } = file;
  const isImage = type.startsWith("image/") && type !== "image/svg+xml";
  if (size === 0) throw new Error(`${name} is empty`);
  if (size > MAX_BYTES) throw new Error(`${name} is over the limit of ${formatBytes(MAX_BYTES)}`);
  if (isImage && !model.seesImages) throw new Error(`${name} is an image, and ${model.id} reads only text`);
  const url = await dataUrlOf(file);
  if (isImage) return { kind: "image", name, url };
  const base64 = url.slice(url.lastIndexOf(",") + 1);
  const { text, tokens, notice } = await call<DocumentText>("POST", "documents", { name, base64 });
  if (notice) showProblem(notice);
  return { kind: "document", name, text, tokens };
}

export class Composer {
  private readonly input = byId<HTMLTextAreaElement>("input");
  /** The attachments' chips, in the order in which they were added. A file that is still being read has no attachment yet. */
  private readonly chips = new Set<{ element: HTMLElement; attachment?: Attachment }>();
  private isBusy = false;

  constructor(
    private readonly model: Promise<ModelSummary>,
    private readonly onSend: (question: string, attachments: Attachment[]) => void,
  ) {
    const { input } = this;
    const chooser = byId<HTMLInputElement>("files");
    const take = (event: Event, files: FileList | null | undefined): void => {
      if (!files?.length) return;
      event.preventDefault();
      showProblem("");
      for (const file of files) void this.attach(file);
      chooser.value = "";
    };
    const send = (event: Event): void => {
      event.preventDefault();
      this.send();
    };
    this.write(input.value || (sessionStorage.getItem(UNSENT_TEXT_KEY) ?? ""));
    input.oninput = () => fitHeight(input);
    addEventListener("pagehide", () => sessionStorage.setItem(UNSENT_TEXT_KEY, input.value));
    input.addEventListener("keydown", (event) => isSendKey(event) && send(event));
    // An office program puts a picture of the copied text beside it.
    input.addEventListener(
      "paste",
      (event) => event.clipboardData?.types.includes("text/rtf") || take(event, event.clipboardData?.files),
    );
    chooser.onchange = (event) => take(event, chooser.files);
    document.ondragover = (event) => event.preventDefault();
    document.ondrop = (event) => take(event, event.dataTransfer?.files);
    byId("attach").onclick = () => chooser.click();
    byId("composer").onsubmit = send;
  }

  /** Focuses the input, except on a touch screen, whose keyboard would cover the reply. */
  focus(): void {
    if (!matchMedia("(pointer: coarse)").matches) this.input.focus();
  }

  show(isBusy: boolean = this.isBusy): void {
    const [send, stop] = [byId<HTMLButtonElement>("send"), byId("stop")];
    if (document.activeElement === (isBusy ? send : stop)) this.focus();
    this.isBusy = isBusy;
    [send.hidden, stop.hidden] = [isBusy, !isBusy];
    send.disabled = [...this.chips].some(({ attachment }) => !attachment);
  }

  private write(text: string): void {
    this.input.value = text;
    fitHeight(this.input);
  }

  private send(): void {
    const question = this.input.value.trim();
    const attachments = [...this.chips].flatMap(({ attachment }) => attachment ?? []);
    if (this.isBusy || attachments.length < this.chips.size || (!question && attachments.length === 0)) return;
    this.chips.clear();
    byId("attachments").replaceChildren();
    this.write("");
    this.onSend(question, attachments);
  }

  private async attach(file: File): Promise<void> {
    const element = el("li", {}, icon("file"), el("span", {}, file.name), el("small", {}, "reading…"));
    const chip = { element };
    const drop = (): void => {
      this.chips.delete(chip);
      element.remove();
      this.show();
      this.focus();
    };
    const remove = iconButton("close", `Remove ${file.name}`, drop);
    element.append(remove);
    byId("attachments").append(element);
    this.chips.add(chip);
    this.show();
    try {
      const attachment = await attachmentOf(file, await this.model);
      Object.assign(chip, { attachment });
      element.replaceChildren(...attachmentChip(attachment).childNodes, remove);
      this.show();
      this.focus();
    } catch (error) {
      drop();
      showProblem((error as Error).message);
    }
  }
}
