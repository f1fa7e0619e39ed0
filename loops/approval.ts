/** Any answer but `true`, 'yes' or `{ approved: true }` is a refusal. Another text is also its reason. */
export type Approval = boolean | string | { readonly approved: boolean; readonly reason?: string }

export function readApproval(answer: unknown): { approved: boolean; reason?: string } {
  if (typeof answer === 'string')
    return /^y(es)?$/i.test(answer.trim()) ? { approved: true } : { approved: false, reason: answer }
  const { approved, reason } = Object(answer) as { approved?: unknown; reason?: unknown }
  return { approved: answer === true || approved === true, ...(typeof reason === 'string' && { reason }) }
}
