// Describes one GPU: its bar of partitions and shares, and the tile or the small cell that holds the bar.

import { h } from "./dom.js";
import { isFound, namesOf, tenantName } from "./fleet.js";
import { celsius, counted, duration, firstFew, joined, percent, sizeOf } from "./format.js";
import { clippedName, flag, icon } from "./parts.js";
import { repairFlag, withdrawalKind } from "./repair.js";
import { param } from "./url.js";

const MOST_REPLICAS_DRAWN = 16;
const USUAL_MEMORY_SLICES = 8;
const SHARING = { "time-slicing": "time-sliced", mps: "MPS", memory: "shared by memory" };

const ratio = (part, whole) => (part == null || !whole ? null : part / whole);
const isByMemory = (device) => device.sharing === "memory" && device.memoryBytes;

export const partHeld = (device, holder) =>
  isByMemory(device) ? holder.memoryBytes / device.memoryBytes : holder.shares / device.replicas;

// Returns how much of what these tenants hold they use, or null if that is not known.
function usedOfHeld(tenants) {
  const keys = param("fill") === "memory" ? ["memoryUsedBytes", "memoryHeldBytes"] : ["busyGpus", "heldGpus"];
  if (!tenants.length || tenants.some((it) => keys.some((key) => it[key] == null))) return null;
  return ratio(...keys.map((key) => tenants.reduce((sum, it) => sum + it[key], 0)));
}

function usedOfDevice(use) {
  if (param("fill") === "memory") return ratio(use?.memoryUsedBytes, use?.memoryTotalBytes);
  return ratio(use?.utilizationPercent, 100);
}

// Returns the segments of a whole GPU or of a partition. Their sizes add up to 1.
function segmentsOf(device, use) {
  if (device.held === null) return [{ kind: "unknown", size: 1, used: usedOfDevice(use) }];
  const isShared = device.replicas > 1 || isByMemory(device);
  const held = device.holders
    .filter((holder) => !holder.adminAccess)
    .map((holder) => {
      const names = namesOf(holder);
      const tenants = use?.holders.filter((it) => names.includes(tenantName(it))) ?? [];
      const size = partHeld(device, holder);
      return { kind: "held", size, used: isShared ? usedOfHeld(tenants) : usedOfDevice(use) };
    });
  const left = 1 - held.reduce((sum, it) => sum + it.size, 0);
  // Under MPS only the clients' sum is known. Spreading it over them keeps a busy GPU from looking idle.
  if (held.every((it) => it.used == null))
    held.forEach((it) => (it.pooled = ratio(usedOfDevice(use), 1 - left)));
  if (left < 1e-6) return held;
  const kind = device.faulty ? "fault" : device.free ? "free" : "off";
  const isCountable = !isByMemory(device) && device.replicas <= MOST_REPLICAS_DRAWN;
  const count = isCountable ? device.replicas - device.held : 1;
  // Use that nobody holds, as by a process of the host, shows on a GPU that looks free.
  const used = held.length || isShared ? null : usedOfDevice(use);
  return [...held, ...Array(count).fill({ kind, size: left / count, used })];
}

export const isPartitioned = (status) => status.partitions.length > 0 || (status.onDemand && !status.held);

// Returns the GPU's devices side by side. A partition lies on its own memory slices.
function devicesAcross({ status, use }) {
  if (!isPartitioned(status)) return [{ size: 1, segments: segmentsOf(status, use) }];
  const isOpen = status.onDemand && status.offered && !status.tainted;
  const kind = status.faulty ? "fault" : status.held === null ? "unknown" : isOpen ? "free" : "off";
  const devices = [];
  for (let slice = 0; slice < (status.memorySlices ?? USUAL_MEMORY_SLICES); slice += devices.at(-1).size) {
    const partition = status.partitions.find((it) => it.start === slice && it.size > 0);
    const itsUse = use?.partitions.find((it) => it.name === partition?.name);
    const segments = partition ? segmentsOf(partition, itsUse) : [{ kind, size: 1 }];
    devices.push({ size: partition?.size ?? 1, label: partition?.profile, segments });
  }
  return devices;
}

function segment({ kind, size, used, pooled }) {
  const level = used ?? pooled;
  const height = level > 0.005 && `max(2px, ${Math.min(level, 1) * 100}%)`;
  return h(
    "span.segment",
    {
      class: `${kind}${kind === "held" && used == null ? " unmeasured" : ""}`,
      style: { "flex-grow": size * 1000 },
    },
    height && h("span.fill", { style: { height } }),
  );
}

export function bar(gpu) {
  const devices = devicesAcross(gpu).map(({ size, label, segments }) =>
    h(
      "span.device",
      { class: segments.length > MOST_REPLICAS_DRAWN && "crowded", style: { "--size": size } },
      segments.map(segment),
      label && h("span.profile", {}, h("span", {}, size > 1 ? label : label.split(".")[0])),
    ),
  );
  return h("span.bar", { "aria-hidden": "true" }, devices);
}

// Returns the kind and the words of what is most worth knowing about the GPU, or nothing if all is well.
export function warningOf(gpu) {
  const { idleHolders } = gpu;
  if (gpu.problem) return [withdrawalKind(gpu.isFaulty), gpu.problem.code];
  if (gpu.isThrottled) return ["throttled", "Throttled"];
  if (!idleHolders.length) return null;
  const idle = duration(Math.min(...idleHolders.map((it) => it.idleSeconds)));
  return ["idle", gpu.areAllIdle ? `Idle ${idle}` : `${idleHolders.length} idle`];
}

export function sharingOf({ status, use }) {
  if (isPartitioned(status)) return status.onDemand ? "MIG on demand" : "MIG";
  const mode = use?.sharing ?? status.sharing;
  const count = status.replicas > 1 && !isByMemory(status) ? `${status.held ?? "?"}/${status.replicas} ` : "";
  return mode ? `${count}${SHARING[mode] ?? mode}` : "";
}

function withoutHolders({ status }) {
  if (status.problem) return "Withdrawn";
  if (status.tainted) return "Tainted";
  return { free: "Free", unknown: "Holders unknown" }[status.availability] ?? "Not offered";
}

// Returns all that a tile shows, for a tooltip and for a screen reader.
export function description(gpu) {
  const { use } = gpu;
  return joined(
    gpu.id,
    gpu.model,
    warningOf(gpu)?.[1],
    repairFlag(gpu.status)?.[1],
    sharingOf(gpu),
    firstFew(gpu.holders, 3) || withoutHolders(gpu),
    use?.utilizationPercent != null && `${percent(use.utilizationPercent)} busy`,
    use?.memoryUsedBytes != null && sizeOf(use.memoryUsedBytes, use.memoryTotalBytes),
  );
}

// The namespace gives way first if there is no room.
function holderName(name) {
  const slash = name.indexOf("/") + 1;
  return h("span.holder", {}, h("span.clipped", {}, name.slice(0, slash)), clippedName(name.slice(slash)));
}

export function tileContent(gpu) {
  const { status, use, holders } = gpu;
  const warning = warningOf(gpu);
  const repair = repairFlag(status);
  const isSought = (name) =>
    isFound(name) && (!param("namespace") || name.startsWith(`${param("namespace")}/`));
  const isMixed = gpu.node.gpus.some((it) => it.model !== gpu.model);
  // A report has no use to show, and brings its own words.
  const memory = status.caption ?? sizeOf(use?.memoryUsedBytes, use?.memoryTotalBytes ?? status.memoryBytes);
  const temperature =
    use?.temperatureCelsius != null && (!warning || gpu.isThrottled) && celsius(use.temperatureCelsius);
  return [
    h(
      "span.line",
      {},
      h("b", {}, status.name),
      h("span.model.clipped", {}, joined(isMixed && gpu.model, sharingOf(gpu))),
      // The last line has room for only one flag.
      warning && repair
        ? h("span.repair.small", {}, flag(...repair))
        : h("b.utilization", {}, percent(use?.utilizationPercent)),
    ),
    bar(gpu),
    h(
      "span.line",
      {},
      holders.length
        ? holderName(holders.find(isSought) ?? holders[0])
        : h("span.muted", {}, withoutHolders(gpu)),
      holders.length > 1 && h("span.muted", {}, `+${holders.length - 1}`),
    ),
    h(
      "span.line.small",
      {},
      h("span.clipped.muted", {}, joined(memory, temperature)),
      (warning ?? repair) && flag(...(warning ?? repair)),
    ),
  ];
}

export function cellContent(gpu) {
  const kind = warningOf(gpu)?.[0];
  return [bar(gpu), kind && h("span.mark", { class: kind }, icon(kind))];
}

export function modelsOf(gpus) {
  const models = Map.groupBy(gpus, (gpu) => gpu.model);
  return models.size === 1 ? `${gpus.length} × ${gpus[0].model}` : counted(gpus.length, "GPU");
}
