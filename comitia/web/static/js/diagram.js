// Boxes and lines, laid out from left to right or from the top down.
import dagre from "../vendor/dagre.js";
import { useLayoutEffect, useMemo, useRef } from "../vendor/preact.js";
import { shorten } from "./format.js";
import { html, Scroll } from "./ui.js";

const [WIDTH, HEIGHT] = [172, 44];

function layOut(nodes, edges, isDownward) {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ rankdir: isDownward ? "TB" : "LR", nodesep: 10, ranksep: isDownward ? 24 : 40, marginx: 4, marginy: 4 });
  // Numbers stand in for names, which could be "constructor".
  const keys = new Map(nodes.map((node, index) => [node.id, `n${index}`]));
  for (const key of keys.values()) graph.setNode(key, { width: WIDTH, height: HEIGHT });
  edges.forEach(({ from, to, label }, index) => {
    const room = label ? { label, width: Math.min(label.length, 24) * 6.5, height: 14, labelpos: "c" } : {};
    if (keys.has(from) && keys.has(to)) graph.setEdge(keys.get(from), keys.get(to), room, `e${index}`);
  });
  dagre.layout(graph, { disableOptimalOrderHeuristic: isDownward });
  const lines = graph.edges().map((edge) => ({ ...graph.edge(edge), from: graph.node(edge.v), to: graph.node(edge.w) }));
  return { ...graph.graph(), places: [...keys.values()].map((key) => graph.node(key)), lines };
}

function drop({ from, to }) {
  const [top, bottom] = [from.y + HEIGHT / 2, to.y - HEIGHT / 2];
  return `M${from.x},${top}V${bottom - 15}H${to.x}V${bottom}`;
}

function curve({ from, to, label, x, y }) {
  const side = to.x > from.x ? WIDTH / 2 : -WIDTH / 2;
  const stops = [[from.x + side, from.y], ...(label ? [[x, y]] : []), [to.x - side, to.y]];
  return stops.map(([x2, y2], index) => {
    if (!index) return `M${x2},${y2}`;
    const [x1, y1] = stops[index - 1];
    return `C${(x1 + x2) / 2},${y1} ${(x1 + x2) / 2},${y2} ${x2},${y2}`;
  }).join("");
}

/** Nodes have an `id`, a `title`, a `note` and a `tone`. Edges have `from`, `to` and perhaps a `label`. */
export function Diagram({ label, nodes, edges, selected, onSelect, isDownward = false }) {
  const shape = JSON.stringify([nodes.map((node) => node.id), edges]);
  const { width, height, places, lines } = useMemo(() => layOut(nodes, edges, isDownward), [shape]);
  const drawing = useRef();
  useLayoutEffect(() => {
    const [frame, place] = [drawing.current.parentElement, places[nodes.findIndex(({ id }) => id === selected)]];
    const isOutside = (middle, start, length, size) => middle - size / 2 < start || middle + size / 2 > start + length;
    if (place && isOutside(place.x, frame.scrollLeft, frame.clientWidth, WIDTH)) frame.scrollLeft = place.x - frame.clientWidth / 2;
    if (place && isOutside(place.y, frame.scrollTop, frame.clientHeight, HEIGHT)) frame.scrollTop = place.y - frame.clientHeight / 2;
  }, [selected]);
  return html`<${Scroll} label=${label}><svg ref=${drawing} class="diagram ${isDownward ? "downward" : ""}" width=${width} height=${height}>
    <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto">
      <path class="tip" d="M0,0L8,4L0,8z" />
    </marker>
    ${lines.map((line) => html`<path class="line" d=${(isDownward ? drop : curve)(line)} marker-end="url(#arrow)" />`)}
    ${lines.map((line) => line.label && html`<text class="relation" x=${line.x} y=${line.y + 4}>${shorten(line.label, 24)}</text>`)}
    ${nodes.map((node, index) => {
      const select = (event) => {
        if (event.type === "keydown" && !["Enter", " "].includes(event.key)) return;
        event.preventDefault();
        onSelect(node.id);
      };
      const asButton = onSelect && node.tone !== "upcoming" &&
        { role: "button", tabindex: 0, "aria-pressed": String(node.id === selected), onClick: select, onKeyDown: select };
      return html`<g key=${node.id} class="node ${node.tone}" ...${asButton}
        transform="translate(${places[index].x - WIDTH / 2} ${places[index].y - HEIGHT / 2})">
        <title>${node.title}, ${node.note}</title>
        <rect width=${WIDTH} height=${HEIGHT} rx="9" /><circle cx="14" cy="15" r="4" />
        <text x="26" y="19">${shorten(node.title, 20)}</text><text class="note" x="26" y="34">${shorten(node.note, 25)}</text>
      </g>`;
    })}
  </svg><//>`;
}
