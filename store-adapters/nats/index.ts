import { join } from 'node:path'
import envPaths from 'env-paths'
import type { ServerInfo } from 'nats'
import { throttle } from '../../async/waiting.js'
import { guard } from '../guard.js'
import type { StoreAdapter } from '../port.js'
import { segmentOf } from '../records.js'
import { natsBlobs } from './blobs.js'
import { FrameCache } from './cache.js'
import { connect } from './connect.js'
import { JOURNAL, type Layout, openLayout } from './layout.js'
import { Link } from './link.js'
import { natsLogs } from './logs.js'
import { Majority } from './majority.js'
import { Notices } from './notices.js'
import { type NatsOptions, parseTarget } from './options.js'
import { Partition } from './partition.js'
import { natsRecords, sweepTombstones } from './records.js'
import { piecesForBlobs, Reserve } from './reserve.js'
import { checkServer } from './settings.js'
import { Stream } from './stream.js'

/** An answer is at most 1.5 MiB, and a server drops a client that has 64 MiB waiting for it. */
const READS_AT_ONCE = 32

export async function openNats(location: string, options: NatsOptions, create = true): Promise<StoreAdapter> {
  const target = parseTarget(location, options)
  const connection = await connect(target)
  const link = new Link(connection, target)
  try {
    const server = connection.info as ServerInfo
    checkServer(server, target.location, target.domain)
    return assemble(link, await openLayout(link, target, server, create))
  } catch (error) {
    await link.close()
    throw link.explain(error)
  }
}

function streamsOf(link: Link, layout: Layout) {
  const reads = throttle(READS_AT_ONCE)
  const stream = (part: string) => new Stream(link, layout, part, reads)
  const [journal, blobs, records] = [JOURNAL.map(({ part }) => stream(part)), stream('blobs'), stream('records')]
  const all = [...journal, blobs, records]
  // A write to one stream may build on what another has lost. But in a cluster each has its own election to wait for,
  // so only journals wait for another stream, the one that they point into.
  if (layout.clustered) for (const each of journal) each.reliesOn = [each, blobs]
  else for (const each of all) each.reliesOn = all
  return { journal, blobs, records, all }
}

function assemble(link: Link, layout: Layout): StoreAdapter {
  const streams = streamsOf(link, layout)
  const cache = join(process.env.BELAY_CACHE || envPaths('belay', { suffix: '' }).cache, segmentOf(layout.id))
  const partitions = streams.journal.map((stream) => new Partition(stream))
  const recordNotices = new Notices(streams.records)
  const allNotices = [recordNotices, ...partitions.map(({ notices }) => notices)]
  const frameCache = new FrameCache(join(cache, 'frames'))
  const reserve = new Reserve(streams.blobs, layout.blobBytes, piecesForBlobs)
  // Room in another stream does not help one that has a limit of its own.
  const recordReserve = new Reserve(streams.records, 0, () => (layout.limitsRecords ? 1 : 0))
  for (const stream of streams.all) stream.makeRoom = () => reserve.release()
  streams.records.makeRoom = async () => (await recordReserve.release()) || reserve.release()
  const { blobs, sweepOrphans } = natsBlobs(streams.blobs, frameCache, reserve)
  if (layout.clustered) link.majority = new Majority(streams.all.map((stream) => () => stream.confirmLeader()))
  link.onReconnect = () => {
    for (const { watermark } of streams.all) watermark.doubt()
    for (const { notifier } of allNotices) notifier.notifyAll()
  }

  const adapter: StoreAdapter = {
    location: link.location,
    folders: { cache },
    logs: natsLogs(partitions),
    records: natsRecords(streams.records, recordNotices.notifier, recordReserve),
    blobs,
    withReserve: (work) => reserve.use(() => recordReserve.use(work)),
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
