import type { ComponentChildren } from 'preact'
import type { Loaded } from '../hooks.js'
import { Icon, type IconName } from './icon.js'

type EmptyProps = { icon: IconName; title: string; tone?: 'bad'; children?: ComponentChildren }

export const Empty = ({ icon, title, tone, children }: EmptyProps) => (
  <div class="empty" role={tone && 'alert'}>
    <Icon name={icon} tone={tone} />
    <h2>{title}</h2>
    {children}
  </div>
)

export const Failure = ({ title, error, retry }: { title: string; error: Error; retry?: () => void }) => (
  <Empty icon="alert" tone="bad" title={title}>
    <p>{error.message}</p>
    {retry && (
      <button type="button" onClick={retry}>
        Try again
      </button>
    )}
  </Empty>
)

export const Waiting = ({ children = 'Loading…' }: { children?: ComponentChildren }) => (
  <p class="waiting-for" role="status">
    <Icon name="running" />
    {children}
  </p>
)

export const Complaint = ({ error }: { error: Error | undefined }) =>
  error && (
    <p class="complaint" role="alert">
      {error.message}
    </p>
  )

/** What was loaded, or else why it is not there yet. */
export function Await<T>({ loaded, children }: { loaded: Loaded<T>; children: (value: T) => ComponentChildren }) {
  if (loaded.error) return <Failure title="This could not be loaded" error={loaded.error} retry={loaded.retry} />
  return loaded.value === undefined ? <Waiting /> : <>{children(loaded.value)}</>
}
