// Keeps a copy of this page's own files, so that it opens during an outage, says so, and recovers. No data are kept.

export async function keepOffline() {
  if (!navigator.serviceWorker) return;
  const policy = window.trustedTypes?.createPolicy("worker", { createScriptURL: () => "/worker.js" });
  if (document.readyState !== "complete") await new Promise((resume) => addEventListener("load", resume));
  const files = performance.getEntriesByType("resource").map(({ name }) => name).filter((name) => name.includes("/static/"));
  try {
    await navigator.serviceWorker.register(policy?.createScriptURL("") ?? "/worker.js");
    await (await caches.open("pages")).addAll([...new Set([location.pathname, ...files])]);
  } catch (error) { // in an outage, or where the browser does not trust the certificate
    console.info("no copy of the page was kept:", error.message);
  }
}
