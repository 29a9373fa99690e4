"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const steps = report.steps;
const stepByNumber = new Map(steps.map((step) => [step.number, step]));
const find = (selector) => document.querySelector(selector);

// Children that are strings become text nodes, so nothing of a model's is ever parsed as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(find("svg").namespaceURI, tag), attributes, children);

function replace(parent, ...children) {
  parent.replaceChildren();
  fill(parent, {}, children);
}

const digits = (value) => (value >= 1000 ? Math.round(value) : Number(value.toPrecision(3))).toLocaleString("en");

function scaled(value, units) {
  const power = Math.min(Math.max(Math.floor(Math.log10(value) / 3), 0), units.length - 1);
  return `${digits(value / 1000 ** power)} ${units[power]}`;
}
const timeText = (nanoseconds) => scaled(nanoseconds, ["ns", "µs", "ms", "s"]);
const bytesText = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
const counted = (count, noun) => `${digits(count)} ${noun}${count === 1 ? "" : "s"}`;
const largest = (items, valueOf) => items.reduce((best, item) => (valueOf(item) > valueOf(best) ? item : best));

function totalOf(name, members) {
  const sum = (key) => members.reduce((total, step) => total + step[key], 0);
  return { name, members, runs: sum("runs"), nanoseconds: sum("nanoseconds"), flops: sum("flops"), bytes: sum("bytes") };
}

// A total for each key, in the order of their first steps. A step may have several keys.
function totalsBy(keysOf, among = steps) {
  const groups = new Map();
  for (const step of among) {
    for (const key of keysOf(step)) {
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key).push(step);
    }
  }
  return [...groups].map(([name, members]) => totalOf(name, members));
}

const whole = totalOf("", steps);
const kernels = totalsBy((step) => [step.kernel]);
const shareOf = (part) => part.nanoseconds / (whole.nanoseconds || 1);
const percentText = (fraction) => `${(100 * fraction).toFixed(1)}%`;
const rateOf = (part, key) => part[key] / (part.nanoseconds || 1);
const slowestOf = (total) => largest(total.members, (step) => step.nanoseconds);
const pathOf = (module) => (module === "" ? [] : module.split("."));

const selection = { step: null, listeners: [] };

function select(step) {
  selection.step = step;
  for (const listener of selection.listeners) listener(step);
}
