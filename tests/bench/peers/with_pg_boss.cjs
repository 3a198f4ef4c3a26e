// Mail through pg-boss, with a handler that posts each batch of jobs to Postmark's batch endpoint.
const { readFileSync } = require("node:fs");
const http = require("node:http");
const { json } = require("node:stream/consumers");
const { PgBoss } = require("pg-boss");

const boss = new PgBoss(process.env.DATABASE_URL);
const agent = new http.Agent({ keepAlive: true });
const headers = {
  "X-Postmark-Server-Token": process.env.POSTMARK_TOKEN,
  Accept: "application/json",
  "Content-Type": "application/json",
};

async function load(path) {
  const jobs = JSON.parse(readFileSync(path, "utf8")).map((data) => ({ data }));
  await boss.createQueue("mail");
  const began = performance.now();
  for (let start = 0; start < jobs.length; start += 5000) {
    await boss.insert("mail", jobs.slice(start, start + 5000));
  }
  console.log((performance.now() - began) / 1000);
  await boss.stop();
}

async function send(jobs) {
  const response = await new Promise((resolve, reject) => {
    http
      .request(`${process.env.POSTMARK_URL}/email/batch`, { method: "POST", agent, headers }, resolve)
      .on("error", reject)
      .end(JSON.stringify(jobs.map((job) => job.data)));
  });
  const results = await json(response);
  if (response.statusCode !== 200 || results.some((result) => result.ErrorCode)) throw new Error("refused");
}

function work() {
  const options = { batchSize: 500, localConcurrency: 10, pollingIntervalSeconds: 0.5, burstWhenBatchFull: true };
  return boss.work("mail", options, send);
}

boss.on("error", console.error);
boss.start().then(() => ({ load, work })[process.argv[2]](process.argv[3]));
