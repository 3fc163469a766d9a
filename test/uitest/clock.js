// The page's clock, which moves only when a test moves it.
(() => {
  const realTimeout = setTimeout.bind(window);
  const timers = new Map();
  const calls = new Set();
  let now = Date.now();
  let lastId = 0;

  function runTimers() {
    for (const [id, timer] of timers) {
      if (timer.at > now) continue;
      if (timer.every) timer.at = now + timer.every;
      else timers.delete(id);
      timer.act();
    }
  }
  function addTimer(act, delay, every) {
    timers.set(++lastId, { act, at: now + delay, every });
    if (delay <= 0) realTimeout(runTimers);
    return lastId;
  }
  Date.now = () => now;
  window.setTimeout = (act, delay = 0) => addTimer(act, delay, 0);
  window.setInterval = (act, delay) => addTimer(act, delay, delay);
  window.clearTimeout = (id) => timers.delete(id);

  function follow(url, promise) {
    const call = { url: String(url) };
    calls.add(call);
    return promise.finally(() => calls.delete(call));
  }
  const realFetch = fetch.bind(window);
  const realJSON = Response.prototype.json;
  window.fetch = (url, options) => follow(url, realFetch(url, options));
  Response.prototype.json = function () {
    return follow(this.url, realJSON.call(this));
  };

  // A call takes no time on this clock, unless its address matches the pattern of the stalled ones.
  function busy(stalled) {
    const answering = [...calls].some(({ url }) => !stalled || !new RegExp(stalled).test(url));
    return answering || [...timers.values()].some((timer) => timer.at <= now);
  }
  async function settle(stalled) {
    do await new Promise((resolve) => realTimeout(resolve));
    while (busy(stalled));
  }
  function advance(seconds) {
    now += 1000 * seconds;
    runTimers();
  }
  window.testClock = {
    tickIfIdle: (stalled) => busy(stalled) || advance(1),
    async pass(seconds, stalled) {
      const step = Math.ceil(seconds / 20);
      await settle(stalled);
      for (let left = seconds; left > 0; left -= step) {
        advance(Math.min(step, left));
        await settle(stalled);
      }
    },
  };
})();
