import type { BlamedRange } from 'belay/http'
import { numeral, safe, safeLines } from '../../text.js'
import { ApiError, getJson, getText, urlOf } from '../api.js'
import { useLoad } from '../hooks.js'
import { Choice } from '../parts/controls.js'
import { Await, Empty } from '../parts/notices.js'
import { Virtual } from '../parts/virtual.js'
import { go, linkTo, quotePath, route } from '../route.js'
import { fullTime } from '../words.js'
import type { Moment } from './moment.js'

const LINE_HEIGHT = 20
const MAX_TEXT = 2_000_000
const MAX_LINE = 5000

interface Listing {
  readonly lines: readonly string[]
  /** By the index of its first line. */
  readonly writers?: ReadonlyMap<number, BlamedRange>
  readonly isCut?: boolean
}

async function readText(snapshot: string, path: string, signal: AbortSignal): Promise<Listing> {
  const { text, isCut } = await getText(urlOf('file', { at: snapshot, path }), MAX_TEXT, signal)
  if (text.includes('\0')) throw new ApiError('binary_file', 'It is binary.')
  return { lines: text ? text.replace(/\r?\n$/, '').split(/\r?\n/) : [], isCut }
}

async function readBlame({ state }: Moment, path: string, signal: AbortSignal): Promise<Listing> {
  const url = urlOf(`sessions/${state.id}/blame`, { path, to: state.seq })
  const { ranges } = await getJson<{ ranges: BlamedRange[] }>(url, signal)
  return {
    lines: ranges.flatMap(({ lines }) => lines),
    writers: new Map(ranges.map((range) => [range.line - 1, range])),
  }
}

const Writer = ({ sessionId, seq, at, step, cause }: BlamedRange) => (
  <a href={linkTo({ id: sessionId, at: seq })} title={`${sessionId}@${seq}, ${fullTime(at)}`}>
    <span class={step ? 'cut' : 'cut dim'}>{safe(step ?? cause)}</span>
    <span class="dim">{numeral(seq)}</span>
  </a>
)

function Lines({ lines, writers, isCut }: Listing) {
  if (lines.length === 0) return <Empty icon="file" title="This file is empty" />
  function row(index: number) {
    const [text = '', writer] = [lines[index], writers?.get(index)]
    return (
      <div key={index} class={writer && 'first'}>
        {writers && <span class="writer">{writer && <Writer {...writer} />}</span>}
        <span class="number">{index + 1}</span>
        <span>{safeLines(text.slice(0, MAX_LINE))}</span>
        {text.length > MAX_LINE && <span class="dim">…</span>}
      </div>
    )
  }
  const attributes = { class: 'lines', role: 'region', 'aria-label': 'File content' } as const
  return (
    <>
      <Virtual count={lines.length} rowHeight={LINE_HEIGHT} row={row} attributes={attributes} />
      {isCut && <p class="aside">This is only its start. Read all of it with belay cat.</p>}
    </>
  )
}

const UNSHOWN: Record<string, [title: string, hint: string]> = {
  file_not_found: ['No such file at this event', 'Move the scrubber to a moment when it exists.'],
  binary_file: ['This file is not text', 'Save it with belay cat.'],
}

export function FileView({ moment, snapshot, path }: { moment: Moment; snapshot: string; path: string }) {
  const { blame } = route.get()
  const loaded = useLoad(`${snapshot} ${blame}`, (signal) =>
    blame ? readBlame(moment, quotePath(path), signal) : readText(snapshot, quotePath(path), signal),
  )
  const [title, hint] = UNSHOWN[(loaded.error as ApiError | undefined)?.kind ?? ''] ?? []
  return (
    <div class="viewer" aria-busy={loaded.isStale}>
      <header>
        <h2 class="mono cut">{safe(path)}</h2>
        <Choice
          label="Show"
          look="switch"
          options={['content', 'blame']}
          chosen={blame ? 'blame' : 'content'}
          choose={(shown) => go({ blame: shown === 'blame' })}
        />
      </header>
      {title ? (
        <Empty icon="file" title={title}>
          <p>{hint}</p>
        </Empty>
      ) : (
        <Await loaded={loaded}>{(listing) => <Lines {...listing} />}</Await>
      )}
    </div>
  )
}
