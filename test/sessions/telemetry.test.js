import { metrics, trace } from '@opentelemetry/api'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node'
import { openStore } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { writeTree } from '../support/files.js'
import { rigOf } from '../support/sessions.js'

const exporter = new InMemorySpanExporter()
const reader = new (class extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
})()
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register()
metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }))

async function measured(name) {
  const { resourceMetrics } = await reader.collect()
  const { dataPoints } = resourceMetrics.scopeMetrics[0].metrics.find(({ descriptor }) => descriptor.name === name)
  return dataPoints.reduce((sum, { value }) => sum + (value.count ?? value), 0)
}

test('states, turns and steps have spans, a replayed step has none, and metrics count what happened', async () => {
  const store = await openStore('memory:')
  const tracer = trace.getTracer('test')
  const rig = rigOf(
    store,
    async (turn) => {
      await turn.step('write', () => (tracer.startSpan('inside').end(), void writeTree({ a: '' }, turn.root)))
      await turn.ask('go')
      await turn.step('fail', () => Promise.reject(new RangeError('no'))).catch(() => {})
    },
    { placement: 'per-session' },
  )
  const session = await rig.newSession()
  await tracer.startActiveSpan('request', (span) => session.submit(null, { key: 'k' }).then(() => span.end()))
  await session.idle()
  assert.is(await measured('belay.sessions.live'), 1)
  await session.shutdown()
  const resumed = await rig.resumeSession(session.id)
  await resumed.tell('go')
  await resumed.send(null, { key: 'k' })
  await resumed.shutdown()

  const spans = exporter.getFinishedSpans()
  const label = (span) => span?.attributes['belay.step.name'] ?? span?.name
  const parentOf = (span) => spans.find((other) => other.spanContext().spanId === span.parentSpanContext?.spanId)
  const states = [
    'resolvingOptions',
    'allocating',
    'materializing',
    'checkpointing',
    'startingLoop',
    'live',
    'unwinding',
  ]
  const isState = ({ name }) => name.startsWith('belay.session.')
  assert.equal(
    spans.filter(isState).map(label),
    [...states, ...states].map((state) => `belay.session.${state}`),
  )
  assert.equal(
    Object.fromEntries(spans.filter((span) => !isState(span)).map((span) => [label(span), label(parentOf(span))])),
    {
      request: undefined,
      'belay.turn': 'request',
      write: 'belay.turn',
      inside: 'write',
      'belay.turn.resumed': undefined,
      fail: 'belay.turn.resumed',
    },
  )
  assert.equal(
    spans.filter(({ name }) => name === 'belay.step').map(({ attributes }) => attributes['error.type']),
    [undefined, 'RangeError'],
  )

  let appends = 0
  for await (const page of store.logs.read(session.id, 0)) appends += page.length
  assert.equal(
    [
      await measured('belay.append.duration'),
      await measured('belay.checkpoints'),
      await measured('belay.sessions.live'),
    ],
    [appends, 2, 0],
  )
  await store.close()
})

test.run()
