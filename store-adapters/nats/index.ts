import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import envPaths from 'env-paths'
import type { ServerInfo, StreamInfo } from 'nats'
import { hasKind, StoreError } from '../../errors.js'
import { guard } from '../guard.js'
import { MAX_ENTRY_BYTES, type StoreAdapter } from '../port.js'
import { randomSegment, segmentOf } from '../records.js'
import { newerFormat, storeNotFound } from '../store.js'
import { natsBlobs } from './blobs.js'
import { FrameCache } from './cache.js'
import { connect } from './connect.js'
import { Link } from './link.js'
import { natsLogs } from './logs.js'
import { Majority } from './majority.js'
import { Notices } from './notices.js'
import { type NatsOptions, parseTarget } from './options.js'
import { Partition } from './partition.js'
import { natsRecords, sweepTombstones } from './records.js'
import { CODES, Stream } from './stream.js'
import { throttle } from './throttle.js'

const LAYOUT_FORMAT = 1
/** A stream syncs one message at a time, so the journal is spread over several. Part of the format. */
const PARTITIONS = 8
/** An answer is at most 1.5 MiB, and a server drops a client that has 64 MiB waiting for it. */
const READS_AT_ONCE = 32
const ELECTION_MS = 15_000
const MIN_PAYLOAD = MAX_ENTRY_BYTES + 4096

type Streams = { journal: Stream[]; blobs: Stream; records: Stream }

export async function openNats(location: string, options: NatsOptions, create = true): Promise<StoreAdapter> {
  const target = parseTarget(location, options)
  const connection = await connect(target)
  const link = new Link(connection, target.location, target.namespace)
  try {
    const server = connection.info as ServerInfo
    checkServer(server, target.location)
    const clustered = Boolean(server.cluster)
    const reads = throttle(READS_AT_ONCE)
    const stream = (part: string) => new Stream(link, target.namespace, part, clustered, reads)
    const streams = {
      journal: Array.from({ length: PARTITIONS }, (_, index) => stream(`j${index}`)),
      blobs: stream('blobs'),
      records: stream('records'),
    }

    const findOrCreate = async () => {
      const found = await streams.records.api<StreamInfo>('INFO', {}, CODES.noStream)
      if (!found && !create) throw storeNotFound(target.location)
      return found ?? createStreams(streams, target.replicas ?? (clustered ? 3 : 1))
    }
    const { config } = await (clustered ? throughElections(link, findOrCreate) : findOrCreate())
    const format = Number(config.metadata?.['belay.format'])
    if (format > LAYOUT_FORMAT) throw newerFormat(`The store at ${target.location}`, format, LAYOUT_FORMAT)
    // The id is made with the streams, so a store that is deleted and made again starts with an empty cache.
    const caches = process.env.BELAY_CACHE || envPaths('belay', { suffix: '' }).cache
    return assemble(link, streams, join(caches, segmentOf(config.metadata?.['belay.id'] ?? '')))
  } catch (error) {
    await link.close()
    throw link.explain(error)
  }
}

function assemble(link: Link, streams: Streams, cache: string): StoreAdapter {
  const partitions = streams.journal.map((stream) => new Partition(stream))
  const recordNotices = new Notices(streams.records)
  const allNotices = [recordNotices, ...partitions.map(({ notices }) => notices)]
  const frameCache = new FrameCache(join(cache, 'frames'))
  const { blobs, sweepOrphans } = natsBlobs(streams.blobs, frameCache)
  const all = [...streams.journal, streams.blobs, streams.records]
  if (streams.records.clustered) link.majority = new Majority(all.map((stream) => () => stream.confirmLeader()))
  link.onReconnect = () => {
    for (const { bell } of allNotices) bell.ringAll()
  }

  const adapter: StoreAdapter = {
    location: link.location,
    folders: { cache },
    logs: natsLogs(partitions),
    records: natsRecords(streams.records, recordNotices),
    blobs,
    async compact() {
      await sweepTombstones(streams.records)
      await sweepOrphans()
      await frameCache.clear()
    },
    async close() {
      for (const notices of allNotices) notices.close()
      await link.close()
    },
  }
  return guard(adapter, link.explain)
}

/** A cluster drops requests for a stream that is electing its leader, or that another process is making just now. */
async function throughElections(link: Link, findOrCreate: () => Promise<StreamInfo>): Promise<StreamInfo> {
  for (const deadline = performance.now() + ELECTION_MS; ; await sleep(100)) {
    try {
      const info = await link.hastily(findOrCreate)
      if (info.cluster?.leader) return info
      throw link.unavailable('it has no leader')
    } catch (error) {
      if (!hasKind(error, 'store_unavailable') || performance.now() > deadline) throw error
    }
  }
}

function checkServer({ version, max_payload, jetstream, cluster }: ServerInfo, location: string) {
  const refuse = (fault: string) => new StoreError('store_refused', `The server at ${location} ${fault}`)
  const [major = 0, minor = 0] = version.split('.').map(Number)
  if (major * 1000 + minor < 2011) throw refuse(`is nats-server ${version}. Upgrade it to 2.11 or later.`)
  if (!jetstream && !cluster) throw refuse('has JetStream turned off. Add a jetstream block to its configuration.')
  if (max_payload < MIN_PAYLOAD) throw refuse(`has a max_payload of ${max_payload}. Raise it to 1MB, the default.`)
}

/** The stream of records is made last, so that finding it is all that opening a store takes. */
async function createStreams({ journal, blobs, records }: Streams, replicas: number): Promise<StreamInfo> {
  const notices = ({ root, noticeRoot }: Stream) => ({
    republish: { src: `${root}.>`, dest: `${noticeRoot}.>`, headers_only: true },
  })
  const create = async (stream: Stream, settings: object) => {
    // With `discard: new`, a limit that an operator sets refuses writes instead of dropping history.
    const common = { storage: 'file', discard: 'new', allow_direct: true, num_replicas: replicas }
    const config = { name: stream.name, subjects: [`${stream.root}.>`], ...common, ...settings }
    return (await stream.api<StreamInfo>('CREATE', config, CODES.streamExists)) ?? stream.api<StreamInfo>('INFO', {})
  }
  const latestOnly = { max_msgs_per_subject: 1 }
  await Promise.all([create(blobs, latestOnly), ...journal.map((stream) => create(stream, notices(stream)))])
  const metadata = { 'belay.format': String(LAYOUT_FORMAT), 'belay.id': randomSegment(16) }
  return (await create(records, { ...latestOnly, ...notices(records), metadata })) as StreamInfo
}
