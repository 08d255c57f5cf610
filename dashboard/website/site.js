// Fetches the view that the address names, and keeps the ages true. The verdicts read without it.
"use strict";

const vegaFile = document.currentScript.dataset.vega;
const contents = JSON.parse(document.currentScript.dataset.contents);
const cardFiles = new Map(contents.cards);
const overview = document.querySelector("#overview");
const view = document.querySelector("#view");
const darkTheme = matchMedia("(prefers-color-scheme: dark)");
let vegaLoaded;
const drawnCharts = [];
let visits = 0;

function describeAge(moment) {
    const minutes = (Date.now() - Date.parse(moment)) / 60000;
    if (minutes < -5) return "in the future";
    if (minutes < 120) return `${Math.round(Math.max(minutes, 0))} min ago`;
    if (minutes < 48 * 60) return `${Math.round(minutes / 60)} h ago`;
    return `${Math.floor(minutes / 1440)} days ago`;
}

function showAges() {
    for (const time of document.querySelectorAll("time")) {
        time.title ||= time.textContent;
        time.textContent = describeAge(time.dateTime);
    }
    for (const older of document.querySelectorAll(".older")) {
        older.hidden = older.lastChild.textContent === older.previousSibling.textContent;
    }
    for (const badge of document.querySelectorAll(".stale")) {
        badge.hidden = Date.now() <= Date.parse(badge.dataset.after);
    }
}

// As content/search.py does.
function search(text) {
    const punctuation = /[^\p{L}\p{N}]+/gu;
    const words = text.toLowerCase().split(punctuation);
    const groups = [...view.querySelectorAll("tbody")];
    for (const group of groups) {
        const name = group.querySelector(".group")?.textContent ?? "";
        const rows = [...group.querySelectorAll("tr:not(.group)")];
        for (const row of rows) {
            const about = name + row.cells[0].textContent + row.cells[1].textContent;
            const plain = about.toLowerCase().replace(punctuation, "");
            row.hidden = !words.every(word => plain.includes(word));
        }
        group.hidden = rows.every(row => row.hidden);
    }
    const isEmpty = groups.every(group => group.hidden);
    view.querySelector(".scrolling").hidden = isEmpty;
    view.querySelector(".no-match").hidden = !isEmpty;
}

function loadVega() {
    return vegaLoaded ??= new Promise((onload, onerror) => document.head.append(
        Object.assign(document.createElement("script"), {src: vegaFile, onload, onerror})
    ));
}

async function fetchJson(file) {
    const response = await fetch(file);
    if (!response.ok) throw new Error(response.statusText);
    return new Response(response.body.pipeThrough(new DecompressionStream("deflate"))).json();
}

function byRows(columns) {
    const entries = Object.entries(columns);
    const row = place => Object.fromEntries(entries.map(([name, values]) => [name, values[place]]));
    return entries[0][1].map((_, place) => row(place));
}

function draw(element, chart) {
    const layer = chart.layer.map(one => ({...one, data: {values: byRows(one.data)}}));
    const color = getComputedStyle(document.body).color;
    const labels = {labelColor: color, titleColor: color, titleFontWeight: "normal"};
    const config = {
        background: "transparent",
        font: "system-ui, sans-serif",
        view: {stroke: null},
        axis: {...labels, gridColor: "#8883", domain: false, ticks: false, labelFontSize: 11},
        legend: labels,
        title: {color},
    };
    const tooltip = {theme: darkTheme.matches ? "dark" : "light"};
    // `ast` interprets expressions, since the page's policy forbids compiling them.
    const options = {actions: false, ast: true, renderer: "svg", config, tooltip};
    return vegaEmbed(element, {...chart, layer, width: "container"}, options);
}

function say(text) {
    const notice = Object.assign(document.createElement("div"), {textContent: text});
    notice.className = "notice";
    view.replaceChildren(notice);
}

// An address that names no view of a card means its table, and one without a card the worst card.
async function fileFor(asked) {
    if (asked.has("changes")) return contents.changes[(Number(asked.get("changes")) || 1) - 1];
    const cardFile = cardFiles.get(asked.get("card") ?? contents.cards[0]?.[0]);
    if (!cardFile) return undefined;
    const views = await fetchJson(cardFile);
    const kind = ["case", "sweep", "compare", "toolchain"].find(name => asked.has(name));
    if (!kind) return Object.values(views.toolchain)[0];
    return Object.hasOwn(views[kind], asked.get(kind)) ? views[kind][asked.get(kind)] : undefined;
}

async function show(asked, name, isCurrent) {
    const file = await fileFor(asked);
    const page = file && await fetchJson(file);
    if (!isCurrent()) return;
    if (!page) return name ? say(`${name} is not on this site, or not for that card.`) : undefined;
    view.innerHTML = page.html; // the export has escaped the users' text in it
    showAges();
    if (name && !overview.hidden) view.scrollIntoView();
    if (page.charts.length) await loadVega();
    for (const [place, element] of view.querySelectorAll(".chart").entries()) {
        if (!isCurrent()) return;
        drawnCharts.push(await draw(element, page.charts[place]));
        await new Promise(resolve => setTimeout(resolve)); // so that it shows before the next
    }
}

function followAddress() {
    const visit = ++visits;
    const asked = new URLSearchParams(location.hash.slice(1));
    const own = asked.has("changes") ? "Changes" : asked.get("case") ?? asked.get("sweep") ?? asked.get("compare");
    drawnCharts.splice(0).forEach(chart => chart.finalize());
    view.replaceChildren();
    overview.hidden = own !== null;
    document.title = own === null ? "kernelgate" : `${own} · kernelgate`;
    scrollTo(0, 0);
    if (asked.has("case") || asked.has("sweep")) loadVega().catch(console.error); // meanwhile
    show(asked, own ?? asked.get("card"), () => visit === visits).catch(error => {
        console.error(error);
        if (visit !== visits) return;
        say(location.protocol === "file:"
            ? "Tables and charts need a file server. In the site's folder, run: python -m http.server"
            : "This could not be loaded. The site may have been renewed, so reload the page.");
    });
}

view.addEventListener("input", event => search(event.target.value));
addEventListener("hashchange", followAddress);
darkTheme.addEventListener("change", followAddress);
setInterval(showAges, 60000);
showAges();
followAddress();
