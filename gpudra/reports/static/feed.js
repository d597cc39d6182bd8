// Replaces the dashboard's feed.js: the map's nodes come from the page itself, and there is no server to ask.

const NOTHING = new Map();

let nodes = NOTHING;

export const section = (name) => (name === "nodes" ? nodes : NOTHING);

// Has the dashboard's map show these nodes, which are by name.
export function showNodes(chosen) {
  nodes = chosen;
}
