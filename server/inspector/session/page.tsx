import { isAtRest } from 'belay/events'
import { useEffect, useMemo, useState } from 'preact/hooks'
import { numeral, safe, shellWord } from '../../text.js'
import { type ApiError, getJson, post, urlOf } from '../api.js'
import { useAction, useLoad, useShortcuts, useTitle, useValue } from '../hooks.js'
import { Bar } from '../parts/bar.js'
import { Choice, Copy, LabelList, StateBadge } from '../parts/controls.js'
import { Icon } from '../parts/icon.js'
import { Complaint, Empty, Failure, Waiting } from '../parts/notices.js'
import { createRecording } from '../recording.js'
import { go, linkTo, route, TABS } from '../route.js'
import { Asks } from './asks.js'
import { Details } from './details.js'
import { Files } from './files.js'
import type { Moment } from './moment.js'
import { Scrubber } from './scrubber.js'
import { Memory, State } from './state.js'
import { Statechart } from './statechart.js'
import { EventList, TimelineList } from './timeline.js'

const LISTS = { timeline: TimelineList, events: EventList }
const PANES = { details: Details, files: Files, memory: Memory, state: State }

function Interrupt({ id, turnId }: { id: string; turnId: string }) {
  const [run, { isBusy, isDone: isSent, error }] = useAction()
  const interrupt = () => post(`sessions/${id}/interrupt`, { turnId })
  return (
    <>
      <Complaint error={error} />
      <button type="button" class="danger" disabled={isBusy || isSent} onClick={() => run(interrupt)}>
        <Icon name="stop" />
        {isSent ? 'Interrupting…' : 'Interrupt'}
      </button>
    </>
  )
}

function CopyButtons({ state: { id, seq } }: Moment) {
  const store = useLoad('', (signal) => getJson<{ location: string }>(urlOf('store'), signal)).value
  const here = `${id}@${seq}${store ? ` --store ${shellWord(store.location)}` : ''}`
  const link = new URL(linkTo({ ...route.get(), at: seq }), location.href).href
  return (
    <div class="copies">
      <Copy icon="link" name="Link" what="the link to this moment" text={link} />
      <Copy icon="fork" name="Fork" what="the command that forks from here" text={`belay fork ${here}`} />
      <Copy icon="rewind" name="Rewind" what="the command that rewinds to here" text={`belay rewind ${here}`} />
    </div>
  )
}

function Panes(moment: Moment) {
  const { tab = 'details' } = route.get()
  const [list, setList] = useState<keyof typeof LISTS>('timeline')
  useShortcuts(Object.fromEntries(TABS.map((tab, index) => [index + 1, () => go({ tab })])))
  const [List, Pane] = [LISTS[list], PANES[tab]]
  return (
    <div class="panes">
      <section class="history" aria-label="History">
        <div class="pane-head">
          <Choice label="List" options={['timeline', 'events']} chosen={list} choose={setList} />
        </div>
        <List {...moment} />
        <Statechart {...moment.state} />
      </section>
      <section class="moment" aria-label="This moment">
        <div class="pane-head">
          <Choice label="View" options={TABS} chosen={tab} choose={(tab) => go({ tab })} />
          <CopyButtons {...moment} />
        </div>
        <Pane {...moment} />
      </section>
    </div>
  )
}

const Unreadable = ({ error }: { error: ApiError }) =>
  error.kind === 'session_not_found' ? (
    <Empty icon="list" title="No such session">
      <p>It may have been removed, or be in another store.</p>
      <a href={linkTo({})}>See all sessions</a>
    </Empty>
  ) : (
    <Failure title="This session could not be read" error={error} />
  )

export function SessionPage({ id }: { id: string }) {
  const { outline, store, start, stateAt } = useMemo(() => createRecording(id), [id])
  const { head, expected, crashedAt, connection } = useValue(store).context
  const { at } = useValue(route)
  useEffect(start, [id])
  useTitle(id)
  const seq = Math.min(at ?? Infinity, head.seq)
  const state = useMemo(() => stateAt(seq), [seq])
  const error = connection.status === 'failed' ? connection.error : undefined
  const name = <h1 class="mono cut">{id}</h1>

  // What came before damage is still shown.
  if (head.seq === 0 || (head.seq < expected && !error)) {
    const progress = head.seq > 0 ? `Loading event ${numeral(head.seq)} of ${numeral(expected)}…` : undefined
    return (
      <>
        <Bar connection={error ? undefined : connection}>{name}</Bar>
        <main class="centre">{error ? <Unreadable error={error} /> : <Waiting>{progress}</Waiting>}</main>
      </>
    )
  }

  const isFollowing = at === undefined
  const crashed = crashedAt === head.seq
  const isRunning = !isAtRest(head) && !crashed && connection.status === 'open'
  const moment = {
    outline,
    state,
    head,
    row: isFollowing ? outline.latest : outline.rowAt(seq),
    isFollowing,
    isRunning,
  }
  const turnId = (head.turn ?? head.queue[0])?.turnId
  return (
    <>
      <Bar connection={connection}>
        {name}
        <StateBadge {...head} crashed={crashed} />
        <span class="about">
          <span class="dim">{safe(head.loop)}</span>
          <LabelList labels={head.labels} />
        </span>
        {turnId && <Interrupt key={turnId} id={id} turnId={turnId} />}
      </Bar>
      {error && (
        <p class="banner bad" role="alert">
          <Icon name="alert" />
          {error.message}
        </p>
      )}
      <main class="inspector">
        <Asks {...moment} />
        <Scrubber {...moment} />
        <Panes {...moment} />
      </main>
    </>
  )
}
