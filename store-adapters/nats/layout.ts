import { setTimeout as sleep } from 'node:timers/promises'
import type { AccountLimits, ApiError, ServerInfo, StreamInfo } from 'nats'
import { hasKind, StoreError } from '../../errors.js'
import { randomSegment } from '../records.js'
import { newerFormat, storeNotFound } from '../store.js'
import { CODES, parseAnswer } from './answers.js'
import type { Link } from './link.js'
import type { Target } from './options.js'
import { checkStream, isInCluster } from './settings.js'

// Finds or makes the streams of a store.

/** Format 2 differs only by having a domain in its subjects, so a store without one is still made as format 1. */
const LAYOUT_FORMAT = 2
const ELECTION_MS = 15_000
/** What a new store reserves in an account that requires a size, but has no limit to take a share of. */
const DEFAULT_MAX_BYTES = 4 * 1024 ** 3

/** A stream of a store: its `max_msgs_per_subject`, and its `share` of the store's bytes where those are limited. */
type Part = { part: string; perSubject: number; share: number }

/** A stream syncs one message at a time, so the journal is spread over several. Their number is part of the format. */
export const JOURNAL: Part[] = Array.from({ length: 8 }, (_, n) => ({ part: `j${n}`, perSubject: -1, share: 0.04 }))
const BLOBS: Part = { part: 'blobs', perSubject: 1, share: 0.6 }
const RECORDS: Part = { part: 'records', perSubject: 1, share: 0.08 }

export interface Layout {
  /** Made with the streams, so a store that is deleted and made again has another. */
  readonly id: string
  readonly namespace: string
  /** The JetStream domain that the store was made in. */
  readonly domain: string | undefined
  readonly clustered: boolean
  readonly blobBytes: number
  /** Whether the stream of records has a `max_bytes`. */
  readonly limitsRecords: boolean
}

/**
 * A stream's name, and what its subjects and those of the server's notices about new messages start with. Subjects
 * cross between domains, so without the domain in them, a hub and its leaf would each store the other's writes.
 */
export function namesOf({ namespace, domain }: Pick<Layout, 'namespace' | 'domain'>, part: string) {
  const prefix = domain ? `belay.${namespace}.in.${domain}` : `belay.${namespace}`
  return { name: `belay-${namespace}-${part}`, root: `${prefix}.${part}`, noticeRoot: `${prefix}.stored.${part}` }
}

export function openLayout(link: Link, target: Target, server: ServerInfo & { domain?: string }, create: boolean) {
  const { namespace, location } = target
  const place = { namespace, domain: target.domain ?? server.domain }
  const inCluster = isInCluster(server)

  async function api(verb: string, { part }: Part, body: object, expected: number[]) {
    const { name } = namesOf(place, part)
    const answer = await link.request(`${link.api}.STREAM.${verb}.${name}`, JSON.stringify(body))
    return parseAnswer<StreamInfo>(link, name, answer, expected)
  }

  async function find(part: Part) {
    const info = await api('INFO', part, {}, CODES.noStream)
    if (info && info.config.num_replicas > 1 && !info.cluster?.leader) throw link.unavailable('it has no leader')
    return info
  }

  function make(part: Part, { replicas, maxBytes, maxStreamBytes = Infinity }: Size, more = {}) {
    const { name, root, noticeRoot } = namesOf(place, part.part)
    const config = {
      name,
      subjects: [`${root}.>`],
      storage: 'file',
      // With this, a limit refuses writes instead of dropping history.
      discard: 'new',
      allow_direct: true,
      num_replicas: replicas,
      max_msgs_per_subject: part.perSubject,
      max_bytes: maxBytes ? Math.min(Math.ceil(maxBytes * part.share), maxStreamBytes) : -1,
      ...(part !== BLOBS && { republish: { src: `${root}.>`, dest: `${noticeRoot}.>`, headers_only: true } }),
      ...more,
    }
    return api('CREATE', part, config, CODES.streamExists)
  }

  /** Only JetStream knows whether it is a cluster, and whether the account requires a size. Its refusals tell. */
  async function makeFirst(size: Size, isSized = false): Promise<Size> {
    try {
      await make(BLOBS, size)
      return size
    } catch (error) {
      const code = ((error as Error).cause as ApiError | undefined)?.err_code ?? 0
      if (CODES.notClustered.includes(code) && size.replicas !== target.replicas && size.replicas > 1) {
        return makeFirst({ replicas: 1, maxBytes: target.maxBytes })
      }
      if (!CODES.needsSize.includes(code) || isSized) throw error
      const allowed = await sizeAllowed(link, size.replicas)
      return makeFirst({ ...allowed, maxBytes: target.maxBytes ?? allowed.maxBytes }, true)
    }
  }

  /** The stream of records is made last, so a store that has it has them all. */
  async function makeAll() {
    if (!create) throw storeNotFound(location)
    const isAlone = server.jetstream && !server.cluster && place.domain === server.domain
    const size = await makeFirst({ replicas: target.replicas ?? (isAlone ? 1 : 3), maxBytes: target.maxBytes })
    await Promise.all(JOURNAL.map((part) => make(part, size)))
    const format = place.domain ? { 'belay.format': '2', 'belay.domain': place.domain } : { 'belay.format': '1' }
    return (await make(RECORDS, size, { metadata: { ...format, 'belay.id': randomSegment(16) } })) ?? find(RECORDS)
  }

  function check(part: Part, info: StreamInfo | undefined): StreamInfo {
    if (info) checkStream(info.config, part.perSubject, location)
    if (info) return info
    const { name } = namesOf(place, part.part)
    // A server of a cluster may not have set up its copy yet.
    if (inCluster) throw link.unavailable(`its stream ${name} is missing`)
    const next = "Restore it from a backup, or delete the store's other streams to start a new store."
    throw new StoreError('damaged', `The store at ${location} has lost its stream ${name}. ${next}`)
  }

  async function open(): Promise<Layout> {
    const records = (await find(RECORDS)) ?? (await makeAll())
    const { 'belay.format': format, 'belay.id': id = '', 'belay.domain': domain } = records?.config.metadata ?? {}
    if (Number(format) > LAYOUT_FORMAT) throw newerFormat(`The store at ${location}`, Number(format), LAYOUT_FORMAT)
    const others = await Promise.all([BLOBS, ...JOURNAL].map(async (part) => check(part, await find(part))))
    const { config } = check(RECORDS, records)
    const clustered = inCluster || config.num_replicas > 1 || others.some((other) => other.config.num_replicas > 1)
    const blobBytes = others[0]?.state.bytes ?? 0
    return { id, namespace, domain, clustered, blobBytes, limitsRecords: config.max_bytes > 0 }
  }

  return inCluster ? throughElections(link, open) : open()
}

type Size = { replicas: number; maxBytes: number | undefined; maxStreamBytes?: number }
type Usage = { limits: AccountLimits; reserved_storage?: number }

/** A stream's size is reserved at once, so a store takes half of what the account has left, and others still fit. */
async function sizeAllowed(link: Link, replicas: number): Promise<Size> {
  const answer = await link.request(`${link.api}.INFO`, '')
  const account = parseAnswer(link, '', answer, []) as Usage & { tiers?: Record<string, Usage> }
  const tier = account.tiers?.[`R${replicas}`]
  const { limits, reserved_storage: reserved = 0 } = tier ?? account
  // The limit of a tier is for one copy, and that of a whole account for all copies.
  const left = limits.max_storage / (tier ? 1 : replicas) - reserved
  return {
    replicas,
    maxBytes: limits.max_storage > 0 && left > 0 ? left / 2 : DEFAULT_MAX_BYTES,
    maxStreamBytes: limits.storage_max_stream_bytes > 0 ? limits.storage_max_stream_bytes : Infinity,
  }
}

/** A cluster drops requests for a stream that is electing its leader, or that another process is making just now. */
async function throughElections(link: Link, open: () => Promise<Layout>): Promise<Layout> {
  for (const deadline = performance.now() + ELECTION_MS; ; await sleep(100)) {
    try {
      return await link.hastily(open)
    } catch (error) {
      if (!hasKind(error, 'store_unavailable') || performance.now() > deadline) throw error
    }
  }
}
