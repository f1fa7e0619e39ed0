import type { SessionSummary } from 'belay/http'
import { useEffect, useMemo, useRef, useState } from 'preact/hooks'
import { ago, count, formatDuration, numeral, safe } from '../../text.js'
import { useAction, useNow, useShortcuts, useTitle, useValue } from '../hooks.js'
import { Bar } from '../parts/bar.js'
import { Choice, LabelList, StateBadge } from '../parts/controls.js'
import { Icon, type IconName } from '../parts/icon.js'
import { Complaint, Empty, Failure, Waiting } from '../parts/notices.js'
import { Virtual } from '../parts/virtual.js'
import { linkTo } from '../route.js'
import { fullTime } from '../words.js'
import { createCatalog } from './catalog.js'

const ROW_HEIGHT = 44
const COLUMNS = ['Session', 'State', 'Waiting for', 'Labels', 'Parent', 'Turns', 'Last event']

const GROUPS = {
  all: () => true,
  live: ({ state, crashed }) => state === 'live' && !crashed,
  asking: ({ asks }) => asks.length > 0,
  trouble: ({ crashed, error }) => crashed || error !== undefined,
} satisfies Record<string, (session: SessionSummary) => boolean>
type Group = keyof typeof GROUPS

function waitOf(session: SessionSummary): [IconName, tone: string, text: string] | undefined {
  const { asks, steps, sleepsUntil, error, state, crashed, turnId, queued } = session
  if (error) return ['alert', 'bad', error.message]
  if (asks.length > 0) return ['ask', 'waiting', `An answer: ${asks.map(({ name }) => name).join(', ')}`]
  if (session.paused) return ['stop', 'plain', 'To be advanced']
  const isRunning = state === 'live' && !crashed
  if (isRunning && steps.length > 0) return ['running', 'busy', steps.join(', ')]
  if (sleepsUntil) return ['clock', 'plain', `A timer, in ${formatDuration(sleepsUntil - Date.now())}`]
  if (turnId || queued > 0)
    return isRunning ? ['running', 'busy', 'Its turn'] : ['bolt', 'bad', 'A process to resume it']
  return isRunning ? ['dot', 'plain', 'Input'] : undefined
}

function SessionRow({ session, index }: { session: SessionSummary; index: number }) {
  const { id, loop, labels, parent, forkOf, at } = session
  const queued = session.queued + session.mail.inputs
  const [icon, tone, wait] = waitOf(session) ?? []
  return (
    <div class="session" role="row" aria-rowindex={index + 2}>
      <div role="cell">
        <a class="open mono cut" href={linkTo({ id })}>
          {id}
        </a>
        <span class="dim cut loop">{safe(loop)}</span>
      </div>
      <div role="cell">
        <StateBadge {...session} />
      </div>
      <div role="cell" title={wait}>
        {icon && <Icon name={icon} tone={tone} />}
        <span class={tone === 'plain' ? 'dim cut' : 'cut'}>{safe(wait ?? '')}</span>
        {queued > 0 && <span class="dim">+{queued} queued</span>}
      </div>
      <div role="cell">
        <LabelList labels={labels} />
      </div>
      <div role="cell">
        {forkOf && <Icon name="fork" label="Fork of" tone="plain" />}
        {(forkOf ?? parent) && (
          <a class="mono cut" href={linkTo({ id: forkOf?.id ?? parent, at: forkOf?.seq })}>
            {forkOf ? `${forkOf.id}@${forkOf.seq}` : parent}
          </a>
        )}
      </div>
      <div role="cell">{numeral(session.turnsEnded)}</div>
      <div role="cell" class="dim" title={fullTime(at)}>
        {at > 0 && (Date.now() - at < 10_000 ? 'just now' : ago(at))}
      </div>
    </div>
  )
}

const wordsOf = ({ id, loop, state, parent = '', labels }: SessionSummary) =>
  [id, loop, state, parent, ...Object.entries(labels).map((label) => label.join('='))].join(' ').toLowerCase()

function moveFocus(by: number) {
  const links = [...document.querySelectorAll<HTMLElement>('a.open')]
  links[links.indexOf(document.activeElement as HTMLElement) + by]?.focus()
}

const NoSessions = () => (
  <Empty icon="list" title="No sessions yet">
    <p>They appear here as soon as they start, whichever process starts them. Try one:</p>
    <code class="command">belay run --seed . -- npm test</code>
  </Empty>
)

function Table({ sessions }: { sessions: SessionSummary[] }) {
  useNow()
  const row = (index: number) => (
    <SessionRow key={sessions[index]?.id} session={sessions[index] as SessionSummary} index={index} />
  )
  return (
    <div class="table" role="table" aria-label="Sessions" aria-rowcount={sessions.length + 1}>
      <div class="session heading" role="row">
        {COLUMNS.map((name) => (
          <div key={name} role="columnheader">
            {name}
          </div>
        ))}
      </div>
      <Virtual count={sessions.length} rowHeight={ROW_HEIGHT} row={row} attributes={{ role: 'rowgroup' }} />
    </div>
  )
}

export function SessionList() {
  const catalog = useMemo(createCatalog, [])
  const { sessions, next, connection } = useValue(catalog.listing)
  const [text, setText] = useState('')
  const [group, setGroup] = useState<Group>('all')
  const [run, { isBusy, error }] = useAction()
  const search = useRef<HTMLInputElement>(null)
  useEffect(catalog.start, [])
  useTitle('Sessions')
  useShortcuts({ '/': () => search.current?.focus(), ArrowDown: () => moveFocus(1), ArrowUp: () => moveFocus(-1) })

  const wanted = text.toLowerCase().split(/\s+/)
  const matches = (session: SessionSummary) => wanted.every((word) => !word || wordsOf(session).includes(word))
  const found = sessions?.filter(GROUPS[group]).filter(matches) ?? []

  function body() {
    if (connection.status === 'failed')
      return <Failure title="The sessions could not be listed" error={connection.error} />
    if (!sessions) return <Waiting />
    if (sessions.length === 0) return <NoSessions />
    if (found.length > 0) return <Table sessions={found} />
    return (
      <Empty icon="list" title="No session matches">
        {next && <p>Only the newest are searched. Load older ones to search them too.</p>}
        {next && /^[\w-]+$/.test(text) && <a href={linkTo({ id: text })}>Open {text} by its id</a>}
      </Empty>
    )
  }

  return (
    <>
      <Bar connection={connection}>
        <h1>Sessions</h1>
      </Bar>
      <main class="list">
        <div class="tools" hidden={!sessions?.length}>
          <input
            ref={search}
            type="search"
            aria-label="Filter sessions"
            placeholder="Filter by id, loop or label"
            onInput={(event) => setText(event.currentTarget.value)}
          />
          <Choice
            label="Show"
            look="switch"
            options={Object.keys(GROUPS) as Group[]}
            chosen={group}
            choose={setGroup}
          />
          <span class="dim tally">{found.length > 0 && count(found.length, 'session')}</span>
          <Complaint error={error} />
          {next && (
            <button type="button" disabled={isBusy} onClick={() => run(catalog.loadOlder)}>
              Load older
            </button>
          )}
        </div>
        {body()}
      </main>
    </>
  )
}
