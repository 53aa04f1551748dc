// Where the cache is: memory partitions, drives, and the cluster's nodes.

import { byId, fill, repeat, setBadge } from "./dom.js";
import { bytes, count, percent } from "./format.js";

const usage = (store) => `${bytes(store.bytes)} of ${bytes(store.capacity)}`;

export function showStorage({ partitions, drives = [] }) {
  const stores = [
    ...partitions.map((it) => ({ ...it, name: `Memory, partition ${it.partition}`, color: "hit" })),
    ...drives.map((it) => ({ ...it, name: `Disk, drive ${it.drive}`, color: "disk" })),
  ];
  repeat(byId("stores"), "store", stores, ({ name }) => name, (row, store) => {
    const details = [
      `${count(store.objects)} ${store.objects === 1 ? "entry" : "entries"}`,
      `${count(store.evictions)} evicted`,
      Number.isInteger(store.node) && `NUMA node ${store.node}`,
      store.path,
      store.direct_io === false && "no direct I/O",
    ];
    row.className = store.color;
    fill(row, {
      name: store.name,
      used: usage(store),
      share: store.bytes / store.capacity,
      detail: details.filter(Boolean).join(" · "),
    });
  });
}

export function showCluster({ cluster, peers }) {
  byId("cluster").hidden = !cluster;
  if (!cluster) return;
  repeat(byId("node-rows"), "node-row", peers, ({ address }) => address, (row, node) => {
    const state = node.self ? "this node" : node.reachable ? "reachable" : "unreachable";
    fill(row, {
      address: node.address,
      host: node.host,
      state,
      share: percent(node.share),
      reads: count(node.reads),
      ratio: percent(node.hit_ratio),
      full: node.bytes / node.capacity,
      used: usage(node),
    });
    setBadge(row.querySelector(".badge"), state, state === "unreachable" ? "problem" : "");
  });
}
