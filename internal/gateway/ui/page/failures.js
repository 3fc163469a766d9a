// Why the period's requests failed.

/** @param {number} status */
const statusBadge = (status) => badge(status >= 500 ? "bad" : "warn", status === 499 ? "client left" : `status ${status}`);

/** @param {Failure} failure */
function failureRow({ status, cause, requests, latest }) {
  // Unknown routes and refused keys are only counted, so they have no latest.
  const opener = `failure ${latest}`;
  const button = link(opener, statusBadge(status), () => explain(latest, opener));
  const label = latest ? having(button, { title: "Explain the latest" }) : statusBadge(status);
  return [el("div", label, el("small.reason", cause)), count(requests)];
}

/** @param {Traffic} report */
function drawFailures(report) {
  if (report.failures.length) return [table({ Cause: ".wrap", Requests: ".number" }, report.failures.map(failureRow))];
  return partial(report) ? [] : [el("p.muted", narrowed() ? "None fits the filters." : "None in this period.")];
}
