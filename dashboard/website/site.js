// Opens the case that the address names, and keeps the ages true. The page reads without it.
"use strict";

const vegaFile = document.currentScript.dataset.vega;
const overview = document.querySelector("#overview");
const casePage = document.querySelector("#case");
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
    for (const badge of document.querySelectorAll(".stale")) {
        badge.hidden = Date.now() <= Date.parse(badge.dataset.after);
    }
}

function search(text) {
    const words = text.toLowerCase().split(/\s+/);
    for (const group of overview.querySelectorAll("tbody")) {
        const rows = [...group.querySelectorAll("tr:not(.group)")];
        for (const row of rows) {
            const about = `${row.cells[0].textContent} ${row.cells[1].textContent}`.toLowerCase();
            row.hidden = !words.every(word => about.includes(word));
        }
        group.hidden = rows.every(row => row.hidden);
    }
    for (const moves of overview.querySelectorAll(".moves")) moves.hidden = Boolean(text);
}

function loadVega() {
    return vegaLoaded ??= new Promise((onload, onerror) => document.head.append(
        Object.assign(document.createElement("script"), {src: vegaFile, onload, onerror})
    ));
}

async function fetchCase(file) {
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
    };
    const tooltip = {theme: darkTheme.matches ? "dark" : "light"};
    // `ast` interprets expressions, since the page's policy forbids compiling them.
    const options = {actions: false, ast: true, renderer: "svg", config, tooltip};
    return vegaEmbed(element, {...chart, layer, width: "container"}, options);
}

function say(text) {
    const notice = Object.assign(document.createElement("div"), {textContent: text});
    notice.className = "banner unjudged";
    casePage.replaceChildren(notice);
}

async function showCase(file, isCurrent) {
    const [content] = await Promise.all([fetchCase(file), loadVega()]);
    if (!isCurrent()) return;
    casePage.innerHTML = content.html; // the export has escaped the users' text in it
    showAges();
    for (const [place, element] of casePage.querySelectorAll(".chart").entries()) {
        drawnCharts.push(await draw(element, content.charts[place]));
        await new Promise(resolve => setTimeout(resolve)); // so that it shows before the next
        if (!isCurrent()) return;
    }
}

function followAddress() {
    const visit = ++visits;
    const asked = new URLSearchParams(location.hash.slice(1));
    const isAsked = link => {
        const named = new URLSearchParams(link.slice(1));
        return ["card", "case"].every(name => named.get(name) === asked.get(name));
    };
    const name = asked.get("case") ?? asked.get("card");
    const link = [...overview.querySelectorAll("[data-file]")].find(one => isAsked(one.hash));
    const card = [...overview.querySelectorAll("section")].find(one => isAsked(one.dataset.card));
    drawnCharts.splice(0).forEach(chart => chart.finalize());
    casePage.replaceChildren();
    overview.hidden = Boolean(link);
    casePage.hidden = !name || Boolean(card);
    document.title = link ? `${name} · kernelgate` : "kernelgate";
    if (card) return card.scrollIntoView();
    if (!name) return;
    scrollTo(0, 0);
    if (!link) return say(`${name} is not on this site, or not for that card.`);
    showCase(link.dataset.file, () => visit === visits).catch(error => {
        console.error(error);
        if (visit !== visits) return;
        say(location.protocol === "file:"
            ? "Charts need a file server. In the site's folder, run: python -m http.server"
            : "This case could not be loaded. The site may have been renewed, so reload the page.");
    });
}

overview.querySelector("input").addEventListener("input", event => search(event.target.value));
addEventListener("hashchange", followAddress);
darkTheme.addEventListener("change", followAddress);
setInterval(showAges, 60000);
showAges();
followAddress();
