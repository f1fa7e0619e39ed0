// Restate on one node, one virtual object for each session, tuned: two partitions, a keep-alive client, quick retries.
// Its server looks for a new release when it starts, so this refuses to run where there is any network but loopback.
import { Agent, request } from 'node:http'
import { createServer } from 'node:http2'
import { createRequire } from 'node:module'
import { networkInterfaces } from 'node:os'
import { dirname, join } from 'node:path'
import { json } from 'node:stream/consumers'
import * as h from '../drivers/harness.js'

async function work(port) {
  // All that its SDK needs of Node 22.
  Promise.withResolvers ??= () => {
    const settlers = {}
    return Object.assign(settlers, {
      promise: new Promise((resolve, reject) => Object.assign(settlers, { resolve, reject })),
    })
  }
  const restate = await import('@restatedev/restate-sdk')
  const session = restate.object({
    name: 'session',
    // So that Recover measures replay, and not the default back-off.
    options: { retryPolicy: { initialInterval: 50, maxInterval: 50, maxAttempts: 2000 } },
    handlers: {
      start: async (context) => (context.set('live', true), 'ok'),
      async turn(context, _input) {
        let reply
        for (let n = 0; n < 3; n++) reply = await context.run('step', h.payload)
        return reply
      },
      async long(context) {
        for (let n = 0; n <= h.STEPS; n++) await context.run('step', () => h.longStep(n))
      },
    },
  })
  createServer(restate.createEndpointHandler({ services: [session], logger() {} })).listen(Number(port), h.HOST)
}

async function run() {
  if (
    Object.values(networkInterfaces())
      .flat()
      .some(({ internal }) => !internal)
  )
    throw new Error('Run it under unshare -n.')
  const platform = `@restatedev/restate-server-${process.platform}-${process.arch}/package.json`
  const binary = join(dirname(createRequire(import.meta.url).resolve(platform)), 'bin/restate-server')
  const dir = h.dataFolder()
  const [fabric, ingress, admin, service] = await Promise.all(Array.from({ length: 4 }, h.freePort))
  const agent = new Agent({ keepAlive: true })
  const post = (port, path, body) =>
    new Promise((resolve, reject) => {
      const headers = body ? { 'content-type': 'application/json' } : {}
      const answered = (response) => void json(response).then(response.statusCode < 300 ? resolve : reject, reject)
      request({ host: h.HOST, port, path, method: 'POST', headers, agent }, answered)
        .on('error', reject)
        .end(body && JSON.stringify(body))
    })
  const call = (handler) => (id, input) => post(ingress, `/session/${id}/${handler}`, input)

  let worker
  const coldMs = await h.timed(async () => {
    const flags = [
      '--no-logo',
      '--listen-mode=tcp',
      `--bind-ip=${h.HOST}`,
      `--advertised-host=${h.HOST}`,
      `--bind-port=${fabric}`,
    ]
    const env = {
      RESTATE_DISABLE_TELEMETRY: 'true',
      RESTATE_LOG_FILTER: 'error',
      RESTATE_DEFAULT_NUM_PARTITIONS: 2,
      RESTATE_INGRESS__BIND_ADDRESS: `${h.HOST}:${ingress}`,
      RESTATE_ADMIN__BIND_ADDRESS: `${h.HOST}:${admin}`,
    }
    h.launch(binary, flags, { cwd: dir, env })
    worker = h.startWorker(service)
    await h.untilItWorks(() => post(admin, '/deployments', { uri: `http://${h.HOST}:${service}` }))
    await h.untilItWorks(() => call('start')('first'))
  })
  const idleMiB = await h.idleMiB()
  const speed = await h.startsAndTurns({ start: call('start'), turn: call('turn') })
  const recovery = await h.recordAndRecover({
    worker,
    record: () => Promise.all([h.nextMessage(worker), call('long/send')('long')]),
    storedBytes: () => h.bytesIn(dir),
    restart: () => h.startWorker(service),
  })
  return { coldMs, idleMiB, ...speed, ...recovery }
}

await h.drive(run, work)
