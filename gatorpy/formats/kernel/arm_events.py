"""The PMU events of each Cortex-A, Cortex-X and Neoverse core: their names and codes.

They follow Arm's published lists (github.com/ARM-software/data), and a test compares them with
those. Where a list gives an event no name, the name is ours.
"""

from __future__ import annotations

from functools import cache

# Codes are in hexadecimal. A name that has none takes the next one.
_USUAL_NAMES = """
    0=sw_incr l1i_cache_refill l1i_tlb_refill l1d_cache_refill l1d_cache l1d_tlb_refill ld_retired
    st_retired inst_retired exc_taken exc_return cid_write_retired pc_write_retired br_immed_retired
    br_return_retired unaligned_ldst_retired br_mis_pred cpu_cycles br_pred mem_access l1i_cache
    l1d_cache_wb l2d_cache l2d_cache_refill l2d_cache_wb bus_access memory_error inst_spec
    ttbr_write_retired bus_cycles chain l1d_cache_allocate l2d_cache_allocate br_retired
    br_mis_pred_retired stall_frontend stall_backend l1d_tlb l1i_tlb l2i_cache l2i_cache_refill
    l3d_cache_allocate l3d_cache_refill l3d_cache 2d=l2d_tlb_refill 2f=l2d_tlb l2i_tlb remote_access
    ll_cache ll_cache_miss dtlb_walk itlb_walk ll_cache_rd ll_cache_miss_rd remote_access_rd
    l1d_cache_lmiss_rd op_retired op_spec stall stall_slot_backend stall_slot_frontend stall_slot
    l1d_cache_rd l1d_cache_wr l1d_cache_refill_rd l1d_cache_refill_wr l1d_cache_refill_inner
    l1d_cache_refill_outer l1d_cache_wb_victim l1d_cache_wb_clean l1d_cache_inval
    l1d_cache_hash_miss l1i_cache_hash_miss l1d_cache_alias l1d_tlb_refill_rd l1d_tlb_refill_wr
    l1d_tlb_rd l1d_tlb_wr l2d_cache_rd l2d_cache_wr l2d_cache_refill_rd l2d_cache_refill_wr
    br_pred_taken op_issued l2d_cache_wb_victim l2d_cache_wb_clean l2d_cache_inval stall_neon_queue
    neon_and_integer_cycles 5c=l2d_tlb_refill_rd l2d_tlb_refill_wr l2d_tlb_rd l2d_tlb_wr
    bus_access_rd bus_access_wr bus_access_shared bus_access_not_shared bus_access_normal
    bus_access_periph mem_access_rd mem_access_wr unaligned_ld_spec unaligned_st_spec
    unaligned_ldst_spec prefetch_hit ldrex_spec strex_pass_spec strex_fail_spec strex_spec ld_spec
    st_spec ldst_spec dp_spec ase_spec vfp_spec pc_write_spec crypto_spec br_immed_spec
    br_return_spec br_indirect_spec 7c=isb_spec dsb_spec dmb_spec csdb_spec stall_pld exc_undef
    exc_svc exc_pabort exc_dabort stall_micro_dtlb exc_irq exc_fiq exc_smc 8a=exc_hvc
    exc_trap_pabort exc_trap_dabort exc_trap_other exc_trap_irq exc_trap_fiq rc_ld_spec rc_st_spec
    dmb_inst ext_irq a0=l3d_cache_rd ple_line_skipped l3d_cache_refill_rd ple_request_done
    ple_fifo_overflow ple_request c0=ext_mem_req ext_mem_req_nc prefetch_linefill l2d_ws_mode
    read_alloc_enter read_alloc predecode_error stall_store_buffer snoop_data br_cond
    br_indirect_mis_pred br_indirect_addr_mis_pred br_cond_mis_pred tlb_l2tlb_l2walk_refill
    tlb_l2tlb_s2_access tlb_l2tlb_s2_refill l1i_cache_error l1d_cache_error tlb_error
    ifu_micro_caddr_mispred l2d_s2_tlb l2d_s2_tlb_refill l2d_cache_stash_dropped
    ifu_micro_correction ifu_micro_no_instr1 ifu_micro_no_pred ifu_flushed_tlb_miss
    ifu_flushed_excl_tlb_miss exc_trap_hyp ifu_win_arb_other_rdy ifu_win_arb_other_act
    ifu_not_rdy_for_arb stall_frontend_other stall_frontend_cache stall_frontend_tlb
    stall_frontend_pderr stall_backend_ilock_other stall_backend_ilock_agu stall_backend_ilock_fpu
    stall_backend_ld stall_backend_st dpu_br_ind_mis dpu_br_cond_mis dpu_mem_err_ifu dpu_mem_err_dcu
    dpu_mem_err_tlb stall_slot_backend_ilock f0=l2_l1d_cache_wb_unatt l2_l2d_cache_unatt
    l2_l2d_cache_rd_unatt l2_l3d_cache_unatt l2_l3d_cache_rd_unatt l2_l3d_cache_alloc_unatt
    l2_l3d_cache_refill_unatt l2d_cache_stash_dropped 4000=sample_pop sample_feed sample_filtrate
    sample_collision cnt_cycles stall_backend_mem l1i_cache_lmiss 4009=l2d_cache_lmiss_rd
    l2i_cache_lmiss l3d_cache_lmiss_rd trb_wrap pmu_ovfs trb_trig pmu_hovfs trcextout0 trcextout1
    trcextout2 trcextout3 4018=cti_trigout4 cti_trigout5 cti_trigout6 cti_trigout7
    4020=ldst_align_lat ld_align_lat st_align_lat 4024=mem_access_checked mem_access_checked_rd
    mem_access_checked_wr 8002=sve_inst_retired 8004=simd_inst_spec ase_inst_spec sve_inst_spec
    8014=fp_hp_spec 8018=fp_sp_spec 801c=fp_dp_spec 8040=int_spec 8074=sve_pred_spec
    sve_pred_empty_spec sve_pred_full_spec sve_pred_partial_spec 8079=sve_pred_not_full_spec
    8087=prf_spec 80bc=sve_ldff_spec sve_ldff_fault_spec 80c0=fp_scale_ops_spec fp_fixed_ops_spec
    80e3=ase_sve_int8_spec 80e7=ase_sve_int16_spec 80eb=ase_sve_int32_spec 80ef=ase_sve_int64_spec
    8108=br_immed_taken_retired 810c=br_indnr_taken_retired 8110=br_immed_pred_retired
    br_immed_mis_pred_retired br_ind_pred_retired br_ind_mis_pred_retired br_return_pred_retired
    br_return_mis_pred_retired br_indnr_pred_retired br_indnr_mis_pred_retired br_taken_pred_retired
    br_taken_mis_pred_retired br_skip_pred_retired br_skip_mis_pred_retired br_pred_retired
    br_ind_retired 8120=inst_fetch_percyc mem_access_rd_percyc 8124=inst_fetch bus_req_rd_percyc
    8128=dtlb_walk_percyc itlb_walk_percyc sample_feed_br sample_feed_ld sample_feed_st
    sample_feed_op sample_feed_event sample_feed_lat l1d_tlb_rw l1i_tlb_rd l1d_tlb_prfm l1i_tlb_prfm
    dtlb_hwupd itlb_hwupd dtlb_step itlb_step dtlb_walk_large itlb_walk_large dtlb_walk_small
    itlb_walk_small dtlb_walk_rw itlb_walk_rd dtlb_walk_prfm itlb_walk_prfm l1d_cache_rw
    l1i_cache_rd l1d_cache_prfm l1i_cache_prfm l1d_cache_miss l1i_cache_hwprf l1d_cache_refill_prfm
    l1i_cache_refill_prfm l2d_cache_rw l2i_cache_rd l2d_cache_prfm 814c=l2d_cache_miss
    814e=l2d_cache_refill_prfm 8150=l3d_cache_rw l3d_cache_prfm l3d_cache_miss l3d_cache_refill_prfm
    l1d_cache_hwprf l2d_cache_hwprf l3d_cache_hwprf 8158=stall_frontend_membound stall_frontend_l1i
    815b=stall_frontend_mem stall_frontend_tlb 8160=stall_frontend_cpubound stall_frontend_flow
    stall_frontend_flush 8164=stall_backend_membound stall_backend_l1d stall_backend_l2d
    stall_backend_tlb stall_backend_st 816a=stall_backend_cpubound stall_backend_busy
    stall_backend_ilock stall_backend_rename 8171=cas_near_pass cas_near_spec cas_far_spec
    818d=bus_req_rd 81bc=l1d_cache_refill_hwprf l2d_cache_refill_hwprf 81c0=l1i_cache_hit_rd
    81d0=l1i_cache_hit_rd_fprfm 81e0=l1i_cache_hit_rd_fhwprf 8200=l1i_cache_hit
    8208=l1i_cache_hit_prfm 8240=l1i_lfb_hit_rd 8250=l1i_lfb_hit_rd_fprfm 8260=l1i_lfb_hit_rd_fhwprf
    8284=l1d_cache_prf l2d_cache_prf 828c=l1d_cache_refill_prf l2d_cache_refill_prf
    829a=ll_cache_refill 82fa=dtlb_walk_hwprf
"""
# The codes that a core has under their usual names; and after a semicolon, its other events.
_CORES = {
    ("Cortex-A15",): """
        0-5 8-b 10-1d 40-43 46-48 4c-4d 50-53 56-58 60-6a 6c-6e 70-76 78-7a 7c-7e
    """,
    ("Cortex-A17",): """
        1-5 8-b 10-19 1b-1d 40-41 50-51 56-58 60 62-6a 6c 6e-76 78-7a 7c-7e 81 8a dc ;
        c0=stall_fetch_linefill stall_fetch_walk l1i_cache_tag_read l1i_cache_data_read btac_read
        ca=snoop_data d3=lsu_full d8=ldst_queue_full dp_queue_full de_queue_full neon_cond_fail
        de=ptm_extout0 ptm_extout1 walk_cycles walk_stage1_cycles walk_stage2_cycles
        walk_ldst_cycles walk_fetch_cycles walk_preload_cycles walk_cp15_cycles l1_tlb_refill_pld
        l1_tlb_refill_cp15 l1_tlb_flush l2_tlb_access l2_tlb_miss
    """,
    ("Cortex-A32",): """
        0-1a 1d-1e 60-61 7a 86-87 c0-c2 c4-cc d0-d2 e0-e8
    """,
    ("Cortex-A34",): """
        0-1a 1d-1e 60-61 7a 86-87 c0-c2 c4-c5 c7-cc d0-d2 e0-e8
    """,
    ("Cortex-A35",): """
        0-1b 1d-1e 60-61 73-75 77 7a 86-87 c0-c2 c4-cc d0-d2 e0-e8
    """,
    ("Cortex-A5",): """
        0-15 86-87 c0-c2 c4-c5 ; c3=prefetch_linefill_drop c7=etm_extout0 etm_extout1
        stall_store_buffer
    """,
    ("Cortex-A510",): """
        1-e 10-1e 20-26 2b 2d 2f 34-45 50-53 60-61 66-67 70-7a 86-87 a0 a2 c3 ca-cc d4-d6 e1-e3
        e7-e8 ee 4005-4006 4009 400b-4013 4018-401b 4020-4022 4024-4026 8002 8006 8014 8018 801c
        80e3 80e7 80eb 80ef ; c1=l2d_cache_refill_prefetch l1d_cache_refill_prefetch
        c4=l1d_ws_mode_entry l1d_ws_mode c7=l3d_ws_mode ll_ws_mode br_cond_pred
        cd=br_indirect_addr_pred br_return_addr_pred br_return_addr_mis_pred l2d_walk_tlb
        l2d_walk_tlb_refill e4=stall_backend_ilock stall_backend_ilock_addr stall_backend_ilock_vpu
        e9=stall_backend_ld_cache stall_backend_ld_tlb stall_backend_st_stb stall_backend_st_tlb
        stall_backend_vpu_hazard
    """,
    ("Cortex-A520",): """
        0-e 10-1e 20-26 2b 2d 2f 34-45 50-53 60-61 66-67 6e-7a 86-87 a0 a2 c3 d4-d6 ee 4005-4006
        4009 400b-4013 4018-401b 4020-4022 4024-4026 8002 8006 8014 8018 801c 80e3 80e7 80eb 80ef
        810c 8110-8111 8114-8117 811c-811d 8120-8121 8124-8125 8128-8129 8134-813c 8154-8156
        8158-8159 815b-815c 8160-8162 8164-8165 8167-8168 816b-816c 818d 81bc-81bd 82fa ;
        c4=l1d_ws_mode_entry l1d_ws_mode c7=l3d_ws_mode ll_ws_mode d0=l2d_walk_tlb
        l2d_walk_tlb_refill d7=l1d_tlb_refill_ets da=l2d_cache_refill_hwprf_spatial
        l2d_cache_refill_hwprf_offset l2d_cache_refill_hwprf_pattern l2d_cache_refill_hwprf_tlbd
        l3d_cache_hwprf_stride l3d_cache_hwprf_offset e5=stall_backend_ilock_addr
        stall_backend_ilock_vpu ed=stall_backend_busy_vpu_hazard f0=inst_spec_ldst_nuke
    """,
    ("Cortex-A53",): """
        0-1a 1d-1e 60-61 7a 86-87 c0-c2 c4-cc d0-d2 e0-e8 ; c3=l1i_cache_throttle
    """,
    ("Cortex-A55",): """
        0-1e 20-26 29-2b 2d 2f 34-38 40-45 50-53 60-61 66-67 70-7a 86-87 a0 a2 c3 c6 ca-cc d4-d6
        e1-e3 e5-e8 ; c0=l3d_cache_refill_prefetch l2d_cache_refill_prefetch
        l1d_cache_refill_prefetch c4=l1d_ws_mode_entry l1d_ws_mode c7=l3d_ws_mode c9=br_cond_pred
        cd=br_indirect_addr_pred br_return_addr_pred br_return_addr_mis_pred l2d_llwalk_tlb
        l2d_llwalk_tlb_refill l2d_l2walk_tlb l2d_l2walk_tlb_refill e4=stall_backend_ilock
        e9=stall_backend_ld_cache stall_backend_ld_tlb stall_backend_st_stb stall_backend_st_tlb
    """,
    ("Cortex-A57", "Cortex-A72"): """
        0-5 8-b 10-1e 40-43 46-48 4c-4d 50-53 56-58 60-6a 6c-6e 70-7a 7c-7e 81-84 86-88 8a-91
    """,
    ("Cortex-A65", "Cortex-A65AE", "Neoverse E1"): """
        0-e 10-1e 20-26 29-2b 2d 2f 34-38 40-45 50-53 60-61 66-6a 70-75 77-7a 7c 86-87 a0 a2 cd-cf
        d3 d7-db dd-df e9-ed f0-f7 ; c0=stb_stall biu_ext_mem_req biu_ext_mem_req_nc
        l1d_pref_line_fill l2d_pref_line_fill l3_pref_line_fill l1d_ws_mode_enter l1d_ws_mode
        l2d_ws_mode l3d_ws_mode tlb_l2tlb_llwalk_access tlb_l2tlb_llwalk_refill
        tlb_l2tlb_l2walk_access d0=ifu_ic_miss_wait ifu_iutlb_miss_wait ifu_micro_cond_mispred
        d4=ifu_micro_hit d6=ifu_micro_neg_hit dc=ifu_all_thrds_rdy e0=ifu_goto_idle
        ifu_ic_lookup_under_miss ifu_ic_miss_under_miss ifu_instr_pushed ifu_ic_lf_sp
        e8=dpu_br_cond_retired
    """,
    ("Cortex-A7",): """
        0-19 1d 60-61 86-87 c0-c2 c4-c5 ; c3=prefetch_linefill_drop c7=etm_extout0 etm_extout1
        stall_store_buffer snoop_data
    """,
    ("Cortex-A710", "Cortex-X2"): """
        0-5 8-b 10-1e 20-26 29-2b 2d 2f 31 34-37 39-48 4c-53 56-58 5c-61 66-6a 6c-71 73-7a 7c-7e
        81-84 86-88 8a-91 a0 4004-4006 4009 400b-400c 4010-4013 4018-401b 4020-4022 4024-4026
        8005-8006 8014 8018 801c 8074-8077 8079 80bc-80bd 80c0-80c1 80e3 80e7 80eb 80ef
    """,
    ("Cortex-A715",): """
        0-5 8-e 10-19 1b-1e 20-26 29-2b 2d 2f 31 34-37 39-41 44-45 48 50-53 56-58 60-61 66-67 6e-71
        73-77 7c-7e 81-84 86-88 8a-91 a0 4000-4006 4009 400b-4013 4018-401b 4020-4022 4024-4026
        8005-8006 8014 8018 801c 8074-8077 8079 80bc-80bd 80c0-80c1 80e3 80e7 80eb 80ef 8108 810c
        811d 8128-8129 8136-8137 8162
    """,
    ("Cortex-A720",): """
        0-5 8-e 10-19 1b-1e 20-26 29-2b 2d 2f 31 34-37 39-41 44-45 48 50-53 56-58 60-61 66-67 6e-71
        73-77 7c-7e 81-84 86-88 8a-91 a0 4000-4006 4009 400b-4013 4018-401b 4020-4022 4024-4026
        8005-8006 8014 8018 801c 8074-8077 8079 80bc-80bd 80c0-80c1 80e3 80e7 80eb 80ef 8108 810c
        8110-8117 811c-811d 8120-8121 8124 8128-812f 8134-813b 8140 8148 8158-8159 815b-815c 8160
        8162 8164-8165 8167-8168 816a-816b 816d 8171-8173 8284-8285 828c-828d
    """,
    ("Cortex-A73",): """
        0-5 8-e 10-19 1b-1e 40-41 50-51 56-58 62-67 6a 6c 6e 70-75 77 7a 7c-7e 8a dc ; c0=lf_stall
        ptw_stall i_tag_ram_rd i_data_ram_rd i_btac_ram_rd d3=d_lsu_slot_full d8=ls_iq_full
        dp_iq_full de_iq_full de=etm_ext_out0 etm_ext_out1 mmu_ptw mmu_ptw_st1 mmu_ptw_st2
        mmu_ptw_lsu mmu_ptw_iside mmu_ptw_pld mmu_ptw_cp15 pld_utlb_refill cp15_utlb_refill
        utlb_flush tlb_access tlb_miss dcache_self_hit_vipt
    """,
    ("Cortex-A75",): """
        0-5 8-e 10-19 1b-21 23-26 29-2b 2d 2f-30 34-38 40-41 46-48 50-51 56-58 60-61 66-67 6a 6c-75
        77 7a 7c-7e 81 8a a0 a2 dc ; c0=lf_stall ptw_stall i_tag_ram_rd i_data_ram_rd i_btac_ram_rd
        d3=d_lsu_slot_full d8=ls_iq_full dp_iq_full de_iq_full de=etm_ext_out0 etm_ext_out1 mmu_ptw
        mmu_ptw_st1 mmu_ptw_st2 mmu_ptw_lsu mmu_ptw_iside mmu_ptw_pld mmu_ptw_cp15 l1pld_tlb_refill
        l2pld_tlb utlb_flush tlb_access l1pld_tlb pldtlb_walk
    """,
    ("Cortex-A76", "Cortex-A76AE", "Cortex-A77"): """
        0-5 8-b 10-1e 20-26 29-2b 2d 2f 31 34-37 40-48 4c-53 56-58 5c-61 66-6a 6c-7a 7c-7e 81-84
        86-88 8a-91 a0
    """,
    ("Cortex-A78", "Cortex-A78C", "Cortex-X1C"): """
        0-5 8-b 10-1e 20-26 29-2b 2d 2f 31 34-37 39-48 4c-53 56-58 5c-61 66-6a 6c-71 73-7a 7c-7e
        81-84 86-88 8a-91 a0 4004-4006 4009 400b
    """,
    ("Cortex-A8",): """
        0-12 40-5a 70-72
    """,
    ("Cortex-A9",): """
        0-10 12 6b 80 85 92-93 a1 a3-a5 ; 40=java_bytecode java_bytecode_soft java_br_backward
        50=coherent_linefill_miss coherent_linefill_hit 60=stall_l1i_cache stall_l1d_cache
        stall_main_tlb strex_pass strex_fail l1d_cache_evict issue_idle issue_empty inst_renamed
        data_linefill prefetch_linefill 6e=br_return_pred 70=main_unit_inst second_unit_inst
        ldst_inst fp_inst neon_inst 81=stall_write stall_main_itlb stall_main_dtlb stall_micro_itlb
        86=stall_dmb 8a=integer_clock_on data_engine_clock_on neon_clock_on itlb_allocate
        dtlb_allocate 90=isb_inst dsb_inst a0=ple_line_done a2=ple_fifo_flush
    """,
    ("Cortex-X1",): """
        0-5 8-b 10-1e 20-26 29-2b 2d 2f 31 34-37 39-48 4c-53 56-58 5c-61 66-6a 6c-71 73-7a 7c-7e
        81-84 86-88 8a-91 a0 4000-4006 4009 400b
    """,
    ("Cortex-X3", "Neoverse N2", "Neoverse V2"): """
        0-5 8-b 10-1e 20-26 29-2b 2d 2f 31 34-37 39-48 4c-53 56-58 5c-61 66-6a 6c-71 73-7a 7c-7e
        81-84 86-88 8a-91 a0 4000-4006 4009 400b-400c 4010-4013 4018-401b 4020-4022 4024-4026
        8005-8006 8014 8018 801c 8074-8077 8079 80bc-80bd 80c0-80c1 80e3 80e7 80eb 80ef
    """,
    ("Cortex-X4",): """
        0-5 8-b d-e 10-1e 20-26 29-2b 2d 2f 31 34-37 39-41 44-48 4c-53 56-58 5c-61 66-6a 6c-7a 7c-7e
        81-84 86-88 8a-91 a0 4000-4006 4009 400b-4013 4018-401b 4020-4022 4024-4026 8004-8006 8014
        8018 801c 8040 8074-8077 8079 8087 80bc-80bd 80c0-80c1 80e3 80e7 80eb 80ef 810c 8110-811d
        8120-8121 8124 8128-8148 814a 814c 814e 8150-8155 8158-8159 815b-815c 8160-8162 8164-8165
        8167-8168 816a-816b 816d 81c0 81d0 81e0 8200 8208 8240 8250 8260
    """,
    ("Neoverse N1",): """
        0-5 8-b 10-1e 20-26 29-2b 2d 2f 31 34-37 40-48 4c-53 56-58 5c-61 66-6a 6c-71 73-7a 7c-7e
        81-84 86-88 8a-91 a0 4000-4003
    """,
    ("Neoverse N3",): """
        0-5 8-e 10-19 1b-1e 20-2b 2d 2f 31-37 39-41 44-45 48 50-53 56-58 60-61 66-67 6e-71 73-77
        7c-7e 81-84 86-88 8a-91 a0 4000-4006 4009-4013 4018-401b 4020-4022 4024-4026 8005-8006 8014
        8018 801c 8074-8077 8079 80bc-80bd 80c0-80c1 80e3 80e7 80eb 80ef 8108 810c 8110-8117
        811c-811d 8120-8121 8124 8128-812f 8134-813b 8140 8148-8149 8152 8154 8158-8159 815b-815c
        8160 8162 8164-8165 8167-8168 816a-816b 816d 8171-8173 81bc 8285 828d 829a
    """,
    ("Neoverse V1",): """
        0-5 8-b 10-1e 20-26 29-2b 2d 2f 31 34-37 39-48 4c-53 56-58 5c-61 66-6a 6c-71 73-7a 7c-7e
        81-84 86-88 8a-91 a0 4000-4006 4009 400b 8005-8006 8074-8077 80bc-80bd 80c0-80c1
    """,
    ("Neoverse V3", "Neoverse V3AE"): """
        0-5 8-e 10-1e 21-26 2d 2f 31 34-37 39-48 4c-53 56-58 5c-61 66-6a 6c-7a 7c-7f 81-84 86-88
        8a-91 4000-4006 4009 4020-4022 4024-4026 8004-8006 8014 8018 801c 8040 8074-8077 8079 8087
        80bc-80bd 80c0-80c1 80e3 80e7 80eb 80ef 8108 810c 8110-811d 8120-8121 8124 8128-8148 814a
        814c 814e 8154-8155 8158-8159 815b-815c 8160-8162 8164-8168 816a-816d 81c0 81d0 81e0 8200
        8208 8240 8250 8260
    """,
}


@cache
def core_events(core: str | None) -> dict[str, int]:
    """Returns a core's codes by name. Only that core's entry is parsed."""
    entry = next((entry for cores, entry in _CORES.items() if core in cores), None)
    if not entry:
        return {}
    spans, _, own = entry.partition(";")
    usual, names = _named(_USUAL_NAMES), _named(own)
    for span in spans.split():
        ends = [int(end, 16) for end in span.split("-")]
        names |= {code: usual[code] for code in range(ends[0], ends[-1] + 1)}
    return {name: code for code, name in sorted(names.items())}


def is_announced(code: int) -> bool:
    """Whether a core's PMCEID registers say if it has the event, so that sysfs would list it."""
    return code & ~0x4000 < 0x40


def _named(text: str) -> dict[int, str]:
    names, code = {}, 0
    for word in text.split():
        given, _, name = word.rpartition("=")
        code = int(given, 16) if given else code + 1
        names[code] = name
    return names
