// Someone who comes here by the back button wants to leave the aggregator's page, not to be sent there again.
const goBack = () => location.replace(document.getElementById("back").href);
addEventListener("pageshow", (event) => event.persisted && goBack());
if (performance.getEntriesByType("navigation")[0]?.type === "back_forward") {
  goBack();
} else {
  launchHostedPage().catch(() => (document.getElementById("did-not-open").hidden = false));
}
