import type { SessionEvent, StoredError } from 'belay/events'
import type { Clipped } from 'belay/http'
import { useState } from 'preact/hooks'
import { count, numeral, safe, safeLines } from '../../text.js'
import { getJson, urlOf } from '../api.js'
import { useAction } from '../hooks.js'
import { route } from '../route.js'
import { isClipped, preview } from '../words.js'
import { More, Section } from './controls.js'
import { Complaint } from './notices.js'

const CHARACTERS_AT_ONCE = 50_000
const ENTRIES_AT_ONCE = 50
const OPEN_DEPTH = 3
const WIDEST_KEY = 14
const SHORT_LIST = 60

function Text({ text }: { text: string }) {
  const [shown, setShown] = useState(CHARACTERS_AT_ONCE)
  return (
    <>
      {safeLines(text.slice(0, shown))}
      {text.length > shown && (
        <More onClick={() => setShown(shown * 4)}>{count(text.length - shown, 'more character')}</More>
      )}
    </>
  )
}

function Entries({ value, depth }: { value: object; depth: number }) {
  const [shown, setShown] = useState(ENTRIES_AT_ONCE)
  const entries = Object.entries(value)
  const widest = Math.max(...entries.slice(0, ENTRIES_AT_ONCE).map(([name]) => name.length))
  return (
    <div style={{ '--key': `${Math.min(widest, WIDEST_KEY)}ch` }}>
      {entries.slice(0, shown).map(([name, item]) => (
        <Entry
          key={name}
          name={name}
          value={item}
          depth={depth}
          startsOpen={depth < OPEN_DEPTH && entries.length <= 12}
        />
      ))}
      {entries.length > shown && (
        <More onClick={() => setShown(shown * 4)}>{numeral(entries.length - shown)} more</More>
      )}
    </div>
  )
}

const fitsALine = (list: unknown[]) =>
  list.length < SHORT_LIST && list.every((item) => typeof item !== 'object') && list.join().length < SHORT_LIST

const hasEntries = (value: unknown): value is object =>
  Array.isArray(value) ? !fitsALine(value) : typeof value === 'object' && Object.keys(value ?? {}).length > 0

const Leaf = ({ value }: { value: unknown }) =>
  typeof value === 'string' && value ? (
    <span class="string">
      <Text text={value} />
    </span>
  ) : (
    <span class="literal">{safe(JSON.stringify(value) ?? 'nothing')}</span>
  )

function Entry({
  name,
  value,
  depth,
  startsOpen,
}: {
  name: string
  value: unknown
  depth: number
  startsOpen: boolean
}) {
  const [isOpen, setOpen] = useState(startsOpen)
  const key = <span class="key">{safe(name)}</span>
  if (!hasEntries(value)) {
    return (
      <div class="entry">
        {key}
        <Leaf value={value} />
      </div>
    )
  }
  return (
    <details open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        {key}
        {!isOpen && <span class="dim cut">{preview(value)}</span>}
      </summary>
      <div class="nested">{isOpen && <Entries value={value} depth={depth + 1} />}</div>
    </details>
  )
}

const Whole = ({ value }: { value: unknown }) => (
  <div class="value">{hasEntries(value) ? <Entries value={value} depth={0} /> : <Leaf value={value} />}</div>
)

function Large({ $clipped: { seq, path }, length, start }: Clipped) {
  const [loaded, setLoaded] = useState<{ value: unknown }>()
  const [run, { isBusy, error }] = useAction()
  async function load() {
    const url = urlOf(`sessions/${route.get().id}/log`, { after: seq - 1, limit: 1 })
    const { events } = await getJson<{ events: SessionEvent[] }>(url)
    setLoaded({ value: path.reduce<unknown>((within, key) => (within as Record<string, unknown>)[key], events[0]) })
  }
  if (loaded) return <Whole value={loaded.value} />
  return (
    <div class="value">
      <span class="string">{safeLines(start)}…</span>
      <More onClick={() => run(load)}>{isBusy ? 'Loading…' : `Load all ${count(length, 'character')}`}</More>
      <Complaint error={error} />
    </div>
  )
}

/** Anything that a session recorded. A large value is fetched only when it is asked for. */
export const Value = ({ of }: { of: unknown }) =>
  isClipped(of) ? <Large key={JSON.stringify(of.$clipped)} {...of} /> : <Whole value={of} />

const Fault = ({ error }: { error: StoredError }) => (
  <div class="fault">
    <div class="string">
      <strong>{safe(error.kind ?? error.name)}</strong> <Text text={error.message} />
    </div>
    {error.stack && (
      <details>
        <summary>Stack</summary>
        <div class="string dim">
          <Text text={error.stack} />
        </div>
      </details>
    )}
    {error.cause && <Fault error={error.cause} />}
  </div>
)

export const Failed = ({ error }: { error: StoredError | undefined }) =>
  error && (
    <Section title="Error">
      <Fault error={error} />
    </Section>
  )
