// A resolved model together with its container, for the code that writes, checks and repairs containers.

import type { Container } from "../container/container.ts";
import type { RecordLayout } from "../container/record.ts";
import { recordLayoutOf, storedContainer } from "../container/stored-container.ts";
import { type ResolvedModel, resolveModel } from "../plan/resolved-model.ts";

export interface ResolvedContainer extends ResolvedModel {
  container: Container;
  record: RecordLayout;
}

export function resolveContainer(container: Container, expertsPerToken?: number): ResolvedContainer {
  const resolved = resolveModel(storedContainer(container, expertsPerToken));
  return { ...resolved, container, record: recordLayoutOf(container, resolved.network.experts) };
}
